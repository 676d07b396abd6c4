"""Ending the command on Ctrl-C or a request to terminate, with the status that a shell expects."""

import os
import signal
import sys
import threading
from types import FrameType

_RESEND_SECONDS = 0.1


class _Signalled(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


def exit_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit)
    sys.unraisablehook = _resend_if_lost


def _exit(number: int, frame: FrameType | None) -> None:
    raise _Signalled(number)


def _resend_if_lost(discarded: "sys.UnraisableHookArgs") -> None:
    """Python discards what is raised in a finaliser, so a signal that lands in one is lost."""
    if isinstance(discarded.exc_value, _Signalled):
        # Sent at once, it would land in this hook and be discarded again.
        timer = threading.Timer(_RESEND_SECONDS, os.kill, (os.getpid(), discarded.exc_value.number))
        timer.daemon = True
        timer.start()
    else:
        sys.__unraisablehook__(discarded)
