"""Runs as a Slurm job array, through submitit."""

import json
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from clbench import extras, sbatch
from clbench.errors import UsageError
from clbench.launchers import squeue
from clbench.launchers.worker import Observer, attempt_alone, fail, is_done
from clbench.options import RunOptions
from clbench.planning import Job
from clbench.spec import Event
from clbench.store import Ticket
from clbench.watching import ENDINGS

EVENTS_FORMAT = 1
LONGEST_POLL_SECONDS = 15
_WARNING_SECONDS = 30  # before the time limit. Requeueing saves nothing, so it is quick
_SPARE_REQUEUES = 3
log = logging.getLogger("clbench")


def require() -> None:
    if not squeue.is_installed():
        raise UsageError(
            "--launcher slurm needs sbatch, squeue, scontrol and srun. Run it on a cluster's login"
            " node, or install Slurm's commands (slurm-client on Debian)."
        )
    extras.require("--launcher slurm", "slurm", "submitit")


def submit(jobs: Sequence[Job], options: RunOptions) -> dict[str, Ticket]:
    """Submit the runs that Slurm does not hold yet. Returns every run's ticket, by identity."""
    stored = {job.spec.identity: job.folder.mark(job.spec).ticket for job in jobs}
    known = squeue.look_up(stored.values())
    tickets = {key: t for key, t in stored.items() if t and t in known and known[t].alive}
    if tickets:
        log.info("%d of %d runs are already queued or running.", len(tickets), len(jobs))
    if new := [job for job in jobs if job.spec.identity not in tickets and not is_done(job)]:
        size = _largest_array()
        for start in range(0, len(new), size):
            tickets |= _submit_array(new[start : start + size], options)
    return tickets


def follow(jobs: Sequence[Job], tickets: Mapping[str, Ticket], observe: Observer) -> None:
    """Pass on the events of the jobs until all have ended."""
    followed = []
    for job in jobs:
        if ticket := tickets.get(job.spec.identity):
            followed.append(_Followed(job, ticket))
        else:
            observe(job, {"kind": "skipped"})
    pause = 1.0
    while followed:
        time.sleep(pause)
        pause = min(pause * 1.1, LONGEST_POLL_SECONDS)
        try:
            known = squeue.look_up(each.ticket for each in followed)
        except squeue.SlurmError as error:
            log.warning("%s. Trying again.", error)
            continue
        for each in followed:
            for event in each.news(known.get(each.ticket)):
                observe(each.job, event)
        followed = [each for each in followed if not each.ended]


class _Followed:
    def __init__(self, job: Job, ticket: Ticket) -> None:
        self.job, self.ticket = job, ticket
        self.offset = self.polls_since_gone = 0
        self.ended = False

    def news(self, listed: squeue.SlurmJob | None) -> Iterator[Event]:
        if listed and listed.state == "PENDING":
            return
        for event in self._read():
            if event["kind"] in ENDINGS:
                self.ended = True
                yield event
                return
            yield event
        self.polls_since_gone = 0 if listed and listed.alive else self.polls_since_gone + 1
        if self.polls_since_gone > 2:  # a network file system can show the last write late
            self.ended = True
            if is_done(self.job):
                yield {"kind": "skipped"}
            elif error := self.job.folder.mark(self.job.spec).error:
                yield {"kind": "failed", "error": error}
            else:
                ending = fail(self.job, squeue.lost(listed))  # `status` names the log itself
                log_file = self.job.folder.slurm_log(self.ticket)
                yield ending | {"error": f"{ending['error']} Log: {log_file}"}

    def _read(self) -> Iterator[Event]:
        with suppress(FileNotFoundError), _events_file(self.job, self.ticket).open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self.offset += len(line)
                with suppress(ValueError):  # cut short by a kill
                    stored = json.loads(line)
                    if stored["format"] == EVENTS_FORMAT:
                        yield stored["event"]


class _Work:
    """What a node does. submitit requeues a callable that has a `checkpoint`."""

    def __call__(self, job: Job, ticket: Ticket) -> None:
        with _events_file(job, ticket).open("a", encoding="utf-8", buffering=1) as events:

            def write(event: Event) -> None:
                print(json.dumps({"format": EVENTS_FORMAT, "event": event}), file=events)
                if event["kind"] != "epoch":
                    print(f"{job.spec.label}: {event}")
                if event["kind"] == "failed":
                    raise SystemExit(1)  # so that Slurm too lists it as failed

            attempt_alone(job, write, wait=True)

    def checkpoint(self, job: Job, ticket: Ticket) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job, ticket)


def _submit_array(jobs: Sequence[Job], options: RunOptions) -> dict[str, Ticket]:
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    name, request = f"clbench-{uuid4().hex[:10]}", sbatch.request(options)
    tickets = [Ticket(array=name, index=index) for index in range(len(jobs))]
    first_log = jobs[0].folder.slurm_log(tickets[0])
    logs = str(first_log.with_stem("%a") if jobs[1:] else first_log)  # one job makes no array
    # Each time limit must see a task finished, or the job would requeue for ever.
    requeues = max(job.spec.tasks for job in jobs) + _SPARE_REQUEUES
    executor = SlurmExecutor(first_log.parent / "submitit", max_num_timeout=requeues)
    executor.update_parameters(
        job_name=name,
        time=request.minutes,
        cpus_per_task=request.cpus,
        array_parallelism=options.jobs or len(jobs),
        signal_delay_s=_WARNING_SECONDS,
        stderr_to_stdout=True,
        wckey=None,
        additional_parameters=request.flags | {"output": logs, "requeue": True},
        srun_args=["--ntasks=1", f"--cpus-per-task={request.cpus}", f"--output={logs}"],
    )
    # Tickets come first, so that no kill can leave a job that a repeated command does not see.
    for job, ticket in zip(jobs, tickets, strict=True):
        job.folder.mark_unfinished(job.spec, ticket=ticket)
    try:
        first, *_ = executor.map_array(_Work(), jobs, tickets)
    except FailedJobError as error:
        for job in jobs:
            job.folder.mark_unfinished(job.spec, ticket=None)
        raise squeue.SlurmError(f"Slurm refused the jobs: {str(error).strip()}") from None
    number = first.job_id.partition("_")[0]
    log.info("Submitted %d to Slurm as job %s. Logs: %s", len(jobs), number, first_log.parent)
    return {job.spec.identity: ticket for job, ticket in zip(jobs, tickets, strict=True)}


def _largest_array() -> int:
    configuration = squeue.ask("scontrol", "show", "config")
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", configuration)
    return max(1, min(map(int, limits)))


def _events_file(job: Job, ticket: Ticket) -> Path:
    return job.folder.slurm_log(ticket).with_suffix(".events")
