import logging
import os
import signal
import sys
from typing import NamedTuple

import pytest
import torch

from clbench.cli import main
from launchers.rig import Rig


@pytest.fixture(scope="session", autouse=True)
def _own_data_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLBENCH_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process and in an empty folder. A traceback fails the test."""
    log = logging.getLogger("clbench")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["clbench", *map(str, arguments)])
        monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return Outcome(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rig = Rig(tmp_path)
    yield rig
    rig.close()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


# The tensors are tiny, and test processes run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)
