"""`breakpoint()` within a run."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from clbench.core.monitor import off_the_clock
from clbench.engine.task_loop import Listener

_SECONDS_TO_CLEAR = 0.3  # for the process that shows the progress


@contextmanager
def debuggable(listen: Listener) -> Iterator[None]:
    """The progress display makes way for pdb, and the run's clock stands still at its prompt."""

    def stop_here() -> None:
        with off_the_clock():
            import pdb

            listen({"kind": "debugging"})
            time.sleep(_SECONDS_TO_CLEAR)

        class Untimed(pdb.Pdb):
            def interaction(self, *arguments: Any) -> None:
                with off_the_clock():
                    super().interaction(*arguments)

        Untimed(nosigint=True).set_trace(sys._getframe(1))

    usual = sys.breakpointhook
    if usual is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = stop_here
    try:
        yield
    finally:
        sys.breakpointhook = usual
