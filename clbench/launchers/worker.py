"""One attempt at a run, by whichever process holds its claim."""

import logging
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress

from filelock import Timeout

from clbench import machine, runner
from clbench.claims import claim
from clbench.errors import DamagedFile, describe
from clbench.files import set_aside, write_text
from clbench.planning import Job
from clbench.runner import Listener
from clbench.spec import Event, RunResult
from clbench.watching import tensorboard_log

Observer = Callable[[Job, Event], None]
BUSY = "busy"  # in place of an ending: another process holds the claim


def finished_result(job: Job, *, repair: bool = False) -> RunResult | None:
    """None while there is work to do. `repair`, which needs the claim, sets damage aside."""
    try:
        result = job.folder.result_of(job.spec)
    except DamagedFile as damage:
        if repair:
            set_aside(job.folder.result, damage)
        return None
    return result if job.folder.model.exists() or not job.keep_model else None


def is_done(job: Job) -> bool:
    return finished_result(job) is not None


def attempt(job: Job, listen: Listener, *, wait: bool, own_process: bool) -> Event:
    """Train the run unless it is done, and return its ending. A failure is stored, not raised."""
    with ExitStack() as stack:
        try:
            lock = claim(job.folder.out, job.spec.identity)
            try:
                stack.enter_context(lock.acquire(blocking=wait))
            except Timeout:
                return {"kind": BUSY}
            if finished_result(job, repair=True):
                return {"kind": "skipped"}
            return {"kind": "finished", "seconds": _train(job, listen, own_process)}
        except Exception as error:
            return fail(job, describe(error), traceback.format_exc())


def attempt_alone(job: Job, listen: Listener, *, wait: bool) -> None:
    """The whole life of a process that exists for one run."""
    log = logging.getLogger("clbench")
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


def _train(job: Job, listen: Listener, own_process: bool) -> float:
    with ExitStack() as stack:
        listeners = [listen]
        if job.tensorboard:
            listeners.append(stack.enter_context(tensorboard_log(job.folder.tensorboard)))

        def relay(event: Event) -> None:
            for listener in listeners:
                listener(event)

        return runner.train(job, relay, own_process=own_process).train_seconds


class _Forward(logging.Handler):
    def __init__(self, listen: Listener) -> None:
        super().__init__()
        self.listen = listen

    def emit(self, record: logging.LogRecord) -> None:
        self.listen({"kind": "warning", "message": record.getMessage()})
