"""One attempt at a run, by whichever process holds its lock."""

import logging
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress

from filelock import Timeout

from clbench.core.errors import DamagedFile, describe, log
from clbench.core.files import set_aside, write_text
from clbench.core.results import Event, now
from clbench.engine import machine
from clbench.engine.task_loop import Listener
from clbench.engine.training import train
from clbench.launchers.debugging import debuggable
from clbench.launchers.trackers import tensorboard_log
from clbench.planning.jobs import Job
from clbench.storage.locks import lock

Observer = Callable[[Job, Event], None]
BUSY = "busy"  # in place of an ending: another process holds the lock


def attempt(job: Job, listen: Listener, *, wait: bool, own_process: bool) -> Event:
    """Train the run unless it is done, and return its ending. A failure is stored, not raised."""
    with ExitStack() as stack:
        try:
            try:
                stack.enter_context(lock(job.folder.out, job.spec.identity).acquire(blocking=wait))
            except Timeout:
                return {"kind": BUSY}
            try:
                job.folder.result_of(job.spec)
            except DamagedFile as damage:
                set_aside(job.folder.result, damage)
            if job.is_done:
                return {"kind": "skipped"}
            job.folder.mark_unfinished(job.spec, started_at=now())
            if job.tensorboard:
                listen = stack.enter_context(tensorboard_log(job.folder.tensorboard, listen))
            with debuggable(listen):
                result = train(job, listen, own_process=own_process)
            return {"kind": "finished", "seconds": result.train_seconds}
        except Exception as error:
            return fail(job, describe(error), traceback.format_exc())


def attempt_alone(job: Job, listen: Listener, *, wait: bool) -> None:
    """The whole life of a process that exists for one run."""
    log.handlers, log.propagate = [_Forward(listen)], False
    machine.dedicate_process()
    listen(attempt(job, listen, wait=wait, own_process=True))


def fail(job: Job, error: str, trace: str = "") -> Event:
    with suppress(OSError):  # the failure may be that the disk is full
        job.folder.mark_unfinished(job.spec, error)
        if trace:
            write_text(job.folder.error_log, trace)
        else:  # an earlier attempt's would mislead, and hide Slurm's log
            job.folder.error_log.unlink(missing_ok=True)
    return {"kind": "failed", "error": error}


class _Forward(logging.Handler):
    def __init__(self, listen: Listener) -> None:
        super().__init__()
        self.listen = listen

    def emit(self, record: logging.LogRecord) -> None:
        self.listen({"kind": "warning", "message": record.getMessage()})
