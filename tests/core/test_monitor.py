import sys
from importlib import import_module
from types import SimpleNamespace

from clbench.core import monitor


def test_named_imports_stop_the_clock_once_even_when_nested(tmp_path, monkeypatch):
    clock = SimpleNamespace(seconds=0.0, perf_counter=lambda: clock.seconds)
    monkeypatch.setattr(monitor, "time", clock)
    monkeypatch.syspath_prepend(tmp_path)
    slow = "from clbench.core.monitor import time\ntime.seconds += {}\n"
    (tmp_path / "slow_inner.py").write_text(slow.format(100))
    (tmp_path / "slow_outer.py").write_text(slow.format(10) + "import slow_inner\n")
    (tmp_path / "slow_counted.py").write_text(slow.format(1) + "import slow_outer\n")
    finders = [*sys.meta_path]

    with monitor.monitoring(monitor.Monitor()) as run:
        with monitor.untimed_imports(["slow_inner", "slow_outer"]):
            import_module("slow_counted")
        assert (clock.seconds, run.now()) == (111, 1)
    assert sys.meta_path == finders
