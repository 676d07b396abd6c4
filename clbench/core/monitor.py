"""How code deep inside a run reports progress and pauses the clock, with no handle passed down."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


@dataclass
class Monitor:
    listen: Callable[[dict[str, Any]], None] = lambda event: None
    paused_seconds: float = 0.0

    def now(self) -> float:
        """A clock that stands still during `off_the_clock`."""
        return time.perf_counter() - self.paused_seconds


_current: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


def current() -> Monitor:
    return _current.get() or Monitor()


@contextmanager
def monitoring(monitor: Monitor) -> Iterator[Monitor]:
    token = _current.set(monitor)
    try:
        yield monitor
    finally:
        _current.reset(token)


@contextmanager
def off_the_clock() -> Iterator[None]:
    """For work that is not the method's, such as compiling a kernel."""
    monitor = current()
    started = monitor.now()
    try:
        yield
    finally:
        monitor.paused_seconds += monitor.now() - started


@contextmanager
def untimed_imports(modules: Collection[str]) -> Iterator[None]:
    class Finder(MetaPathFinder):
        def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name in modules else None
            if spec and spec.loader:
                vars(spec.loader)["exec_module"] = off_the_clock()(spec.loader.exec_module)
            return spec

    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def emit(kind: str, /, **values: Any) -> None:
    with off_the_clock():
        current().listen({"kind": kind, **values})
