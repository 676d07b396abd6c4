"""How code deep inside a run reports progress and pauses the clock, with no handle passed down."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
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
    started = time.perf_counter()
    try:
        yield
    finally:
        current().paused_seconds += time.perf_counter() - started


def emit(kind: str, /, **values: Any) -> None:
    with off_the_clock():
        current().listen({"kind": kind, **values})
