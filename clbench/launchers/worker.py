"""One attempt at a run, by whichever process holds its claim."""

import traceback
from contextlib import suppress

from filelock import FileLock

from clbench import runner
from clbench.errors import DamagedFile, describe
from clbench.files import set_aside, write_text
from clbench.planning import Job
from clbench.runner import Listener
from clbench.store import read_result


def claim(job: Job) -> FileLock:
    """The operating system frees this lock when its holder dies."""
    out = job.folder.path.parents[4]
    (out / ".locks").mkdir(parents=True, exist_ok=True)
    return FileLock(out / ".locks" / job.spec.identity)


def is_done(job: Job) -> bool:
    if not job.folder.result.exists():
        return False
    try:
        read_result(job.folder.result)
    except DamagedFile as damage:
        set_aside(job.folder.result, damage)
        return False
    return job.folder.model.exists() or not job.keep_model


def attempt(job: Job, listen: Listener, *, own_process: bool) -> None:
    """Train the run unless it is done. A failure is stored and reported, never raised."""
    try:
        with claim(job):
            if not is_done(job):
                listen({"kind": "started"})
                runner.train(job, listen, own_process=own_process)
    except Exception as error:
        fail(job, describe(error), listen, traceback.format_exc())
    else:
        listen({"kind": "finished"})


def fail(job: Job, error: str, listen: Listener, details: str = "") -> None:
    with suppress(OSError):  # the failure may be that the disk is full
        job.folder.mark_unfinished(job.spec, error)
        write_text(job.folder.error_log, details or error)
    listen({"kind": "failed", "error": error})
