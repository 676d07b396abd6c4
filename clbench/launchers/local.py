"""Runs on this machine, each in a process of its own, whose peak RAM is then the run's."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from clbench import machine
from clbench.launchers.worker import attempt, fail
from clbench.planning import Job
from clbench.spec import Event

Observer = Callable[[Job, Event], None]


def in_this_process(jobs: Sequence[Job], observe: Observer) -> None:
    for job in jobs:
        attempt(job, partial(observe, job), own_process=False)


def in_own_processes(jobs: Sequence[Job], observe: Observer) -> None:
    context = _context()
    for job in jobs:
        events, sender = context.Pipe(duplex=False)
        process = context.Process(target=_work, args=(job, sender))
        process.start()
        sender.close()
        try:
            kind = None
            with suppress(EOFError):
                while True:
                    event = events.recv()
                    kind = event["kind"]
                    observe(job, event)
            process.join()
        finally:
            process.kill()
        if kind not in ("finished", "failed"):
            error = f"its process ended with status {process.exitcode}. Was memory short?"
            fail(job, error, partial(observe, job))


def _context() -> Any:
    """A fork server imports torch once, so that a new process costs milliseconds."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    return context


def _work(job: Job, events: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    threading.Thread(target=_die_with_parent, daemon=True).start()
    sys.stdout = sys.stderr  # standard output is for tables
    logging.getLogger("clbench").handlers = [_Forward(events)]
    machine.dedicate_process()
    attempt(job, events.send, own_process=True)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _Forward(logging.Handler):
    def __init__(self, events: Connection) -> None:
        super().__init__()
        self.events = events

    def emit(self, record: logging.LogRecord) -> None:
        self.events.send({"kind": "warning", "message": record.getMessage()})
