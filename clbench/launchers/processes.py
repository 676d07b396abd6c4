"""Starting the processes in which runs train. Importing this does not import torch."""

import multiprocessing
import signal
import sys
from typing import Any

START_METHOD = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"


def started_context() -> Any:
    """A fork server imports torch once, so that a new process costs milliseconds.

    It does so in the background, so an early call lets it import while the caller does.
    """
    context = multiprocessing.get_context(START_METHOD)
    if sys.platform != "win32" and START_METHOD == "forkserver":
        from multiprocessing import forkserver, resource_tracker

        context.set_forkserver_preload(["clbench.launchers.preload"])
        # Workers are stopped by a kill, so it is no leak that the tracker frees their semaphores.
        sys.warnoptions.append("ignore:resource_tracker")
        try:
            resource_tracker.ensure_running()  # which would unblock the signal below
        finally:
            sys.warnoptions.pop()
        # The server inherits the mask, so a Ctrl-C during its imports prints no traceback.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            forkserver.ensure_running()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return context
