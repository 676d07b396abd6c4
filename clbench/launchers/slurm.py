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
from clbench.errors import RunError, UsageError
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
_STARTUP_MINUTES = 10  # how much of its limit a job may have spent before our clock starts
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
        tickets |= _submit_arrays(new, options, [known[ticket] for ticket in tickets.values()])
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
    explained: set[tuple[str, str]] = set()
    while followed:
        time.sleep(pause)
        pause = min(pause * 1.1, LONGEST_POLL_SECONDS)
        try:
            known = squeue.look_up(each.ticket for each in followed)
        except squeue.SlurmError as error:
            log.warning("%s. Trying again.", error)
            continue
        for listed in known.values():
            waits = listed.state == "PENDING" and listed.reason != "None"
            if waits and (listed.array, listed.reason) not in explained:
                explained.add((listed.array, listed.reason))
                message = f"Slurm job {listed.array} waits ({listed.reason}). {listed.remedy}"
                log.log(logging.WARNING if listed.remedy else logging.INFO, message.strip())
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

    def __init__(self, minutes: int) -> None:
        self.minutes = minutes

    def __call__(self, job: Job, ticket: Ticket) -> None:
        self.started, self.finished_a_task = time.monotonic(), False
        with _events_file(job, ticket).open("a", encoding="utf-8", buffering=1) as events:

            def write(event: Event) -> None:
                self.finished_a_task |= event["kind"] == "task"
                print(json.dumps({"format": EVENTS_FORMAT, "event": event}), file=events)
                if event["kind"] != "epoch":
                    print(f"{job.spec.label}: {event}")
                if event["kind"] == "failed":
                    raise SystemExit(1)  # so that Slurm too lists it as failed

            attempt_alone(job, write, wait=True)

    def checkpoint(self, job: Job, ticket: Ticket) -> Any:
        """Interrupts the training, before the time limit or a pre-emption."""
        from submitit.helpers import DelayedSubmission

        timed_out = (time.monotonic() - self.started) / 60 > self.minutes - _STARTUP_MINUTES
        if timed_out and not self.finished_a_task:
            raise RunError(
                f"no task finished within the time limit of {self.minutes} min, so the job was not"
                " requeued. Repeat the command with a longer --slurm time."
            )
        return DelayedSubmission(self, job, ticket)


def _submit_arrays(
    jobs: Sequence[Job], options: RunOptions, living: Sequence[squeue.SlurmJob]
) -> dict[str, Ticket]:
    """Slurm limits each array alone, so arrays take turns where they would exceed `--jobs`."""
    size, most = _largest_array(), options.jobs or len(jobs) + len(living)
    side_by_side = max(1, most // size)
    tickets: dict[str, Ticket] = {}
    numbers: list[str] = []
    for start in range(0, len(jobs), size):
        if len(jobs) + len(living) <= most:
            after = []
        elif len(numbers) < side_by_side:
            after = sorted({listed.array for listed in living})
        else:
            after = [numbers[-side_by_side]]
        number, submitted = _submit_array(jobs[start : start + size], options, after)
        numbers.append(number)
        tickets |= submitted
    return tickets


def _submit_array(
    jobs: Sequence[Job], options: RunOptions, after: Sequence[str]
) -> tuple[str, dict[str, Ticket]]:
    """Returns the array's number and its tickets. It starts once the arrays `after` have ended."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    name, request = f"clbench-{uuid4().hex[:10]}", sbatch.request(options)
    tickets = [Ticket(array=name, index=index) for index in range(len(jobs))]
    first_log = jobs[0].folder.slurm_log(tickets[0])
    logs = str(first_log.with_stem("%a") if jobs[1:] else first_log)  # one job makes no array
    flags = request.flags | {"output": logs, "requeue": True}
    if after:
        turn = f"afterany:{':'.join(after)}"
        flags["dependency"] = f"{flags['dependency']},{turn}" if "dependency" in flags else turn
    requeues = max(job.spec.tasks for job in jobs)  # each follows a finished task
    executor = SlurmExecutor(first_log.parent / "submitit", max_num_timeout=requeues)
    executor.update_parameters(
        job_name=name,
        time=request.minutes,
        cpus_per_task=request.cpus,
        array_parallelism=options.jobs or len(jobs),
        signal_delay_s=_WARNING_SECONDS,
        stderr_to_stdout=True,
        wckey=None,
        additional_parameters=flags,
        srun_args=[
            "--ntasks=1",
            f"--cpus-per-task={request.cpus}",
            f"--output={logs}",
            "--export=ALL",  # or a site's export=NONE would drop submitit's own variable
        ],
    )
    # Tickets come first, so that no kill can leave a job that a repeated command does not see.
    for job, ticket in zip(jobs, tickets, strict=True):
        job.folder.mark_unfinished(job.spec, ticket=ticket)
    try:
        with sbatch.overriding_variables_hidden(request):
            first, *_ = executor.map_array(_Work(request.minutes), jobs, tickets)
    except FailedJobError as error:
        for job in jobs:
            job.folder.mark_unfinished(job.spec, ticket=None)
        raise squeue.SlurmError(f"Slurm refused the jobs: {str(error).strip()}") from None
    number = first.job_id.partition("_")[0]
    log.info("Submitted %d to Slurm as job %s. Logs: %s", len(jobs), number, first_log.parent)
    return number, {job.spec.identity: ticket for job, ticket in zip(jobs, tickets, strict=True)}


def _largest_array() -> int:
    configuration = squeue.ask("scontrol", "show", "config")
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", configuration)
    return max(1, min(map(int, limits)))


def _events_file(job: Job, ticket: Ticket) -> Path:
    return job.folder.slurm_log(ticket).with_suffix(".events")
