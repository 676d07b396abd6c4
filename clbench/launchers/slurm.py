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

from clbench.core.errors import RunError, UsageError, log, require_extra
from clbench.core.results import Event
from clbench.launchers import squeue
from clbench.launchers.trackers import ENDINGS
from clbench.launchers.worker import Observer, attempt_alone, fail
from clbench.planning import sbatch
from clbench.planning.jobs import Job
from clbench.planning.request import RunOptions
from clbench.storage.runs import ArrayTask

EVENTS_FORMAT = 1
LONGEST_POLL_SECONDS = 15
_WARNING_SECONDS = 30  # before the time limit. Requeueing saves nothing, so it is quick
_STARTUP_MINUTES = 10  # how much of its limit a job may have spent before our clock starts


def require() -> None:
    if not squeue.is_installed():
        raise UsageError(
            "--launcher slurm needs sbatch, squeue, scontrol and srun. Run it on a cluster's login"
            " node, or install Slurm's commands (slurm-client on Debian)."
        )
    require_extra("--launcher slurm", "slurm", "submitit")


def submit(jobs: Sequence[Job], options: RunOptions) -> dict[str, ArrayTask]:
    """Submit the runs that Slurm does not hold yet. Returns every run's array task, by identity."""
    stored = {job.spec.identity: job.folder.mark(job.spec).array_task for job in jobs}
    known = squeue.look_up(stored.values())
    tasks = {key: t for key, t in stored.items() if t and t in known and known[t].alive}
    if tasks:
        log.info("%d of %d runs are already queued or running.", len(tasks), len(jobs))
    if new := [job for job in jobs if job.spec.identity not in tasks and not job.is_done]:
        tasks |= _submit_arrays(new, options, [known[array_task] for array_task in tasks.values()])
    return tasks


def follow(jobs: Sequence[Job], tasks: Mapping[str, ArrayTask], observe: Observer) -> None:
    """Pass on the events of the jobs until all have ended."""
    followed = []
    for job in jobs:
        if array_task := tasks.get(job.spec.identity):
            followed.append(_Followed(job, array_task))
        else:
            observe(job, {"kind": "skipped"})
    pause = 1.0
    explained: set[tuple[str, str]] = set()
    while followed:
        time.sleep(pause)
        pause = min(pause * 1.1, LONGEST_POLL_SECONDS)
        try:
            known = squeue.look_up(each.array_task for each in followed)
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
            for event in each.news(known.get(each.array_task)):
                observe(each.job, event)
        followed = [each for each in followed if not each.ended]


class _Followed:
    def __init__(self, job: Job, array_task: ArrayTask) -> None:
        self.job, self.array_task = job, array_task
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
            run = self.job.state(squeue.described(listed))
            if run.state == "done":
                yield {"kind": "skipped"}
                return
            error = run.detail or squeue.described(listed)[1]
            if not self.job.folder.mark(self.job.spec).error:  # the job was killed
                fail(self.job, error)
                error += f" Log: {self.job.folder.slurm_log(self.array_task)}"
            yield {"kind": "failed", "error": error}

    def _read(self) -> Iterator[Event]:
        with (
            suppress(FileNotFoundError),
            _events_file(self.job, self.array_task).open("rb") as file,
        ):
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

    def __call__(self, job: Job, array_task: ArrayTask) -> None:
        self.started, self.finished_a_task = time.monotonic(), False
        with _events_file(job, array_task).open("a", encoding="utf-8", buffering=1) as events:

            def write(event: Event) -> None:
                self.finished_a_task |= event["kind"] == "task"
                print(json.dumps({"format": EVENTS_FORMAT, "event": event}), file=events)
                if event["kind"] not in ("steps", "epoch"):
                    print(f"{job.spec.label}: {event}")
                if event["kind"] == "failed":
                    raise SystemExit(1)  # so that Slurm too lists it as failed

            attempt_alone(job, write, wait=True)

    def checkpoint(self, job: Job, array_task: ArrayTask) -> Any:
        """Interrupts the training, before the time limit or a pre-emption."""
        from submitit.helpers import DelayedSubmission

        timed_out = (time.monotonic() - self.started) / 60 > self.minutes - _STARTUP_MINUTES
        if timed_out and not self.finished_a_task:
            raise RunError(
                f"no task finished within the time limit of {self.minutes} min, so the job was not"
                " requeued. Repeat the command with a longer --slurm time."
            )
        return DelayedSubmission(self, job, array_task)


def _submit_arrays(
    jobs: Sequence[Job], options: RunOptions, living: Sequence[squeue.SlurmJob]
) -> dict[str, ArrayTask]:
    """Slurm limits each array alone, so arrays take turns where they would exceed `--jobs`."""
    size, most = _largest_array(), options.jobs or len(jobs) + len(living)
    side_by_side = max(1, most // size)
    tasks: dict[str, ArrayTask] = {}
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
        tasks |= submitted
    return tasks


def _submit_array(
    jobs: Sequence[Job], options: RunOptions, after: Sequence[str]
) -> tuple[str, dict[str, ArrayTask]]:
    """Returns the array's number and its tasks. It starts once the arrays `after` have ended."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    name, request = f"clbench-{uuid4().hex[:10]}", sbatch.request(options)
    tasks = [ArrayTask(array=name, index=index) for index in range(len(jobs))]
    first_log = jobs[0].folder.slurm_log(tasks[0])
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
    for job, array_task in zip(jobs, tasks, strict=True):
        job.folder.mark_unfinished(job.spec, array_task=array_task)
    try:
        with sbatch.overriding_variables_hidden(request):
            first, *_ = executor.map_array(_Work(request.minutes), jobs, tasks)
    except FailedJobError as error:
        for job in jobs:
            job.folder.mark_unfinished(job.spec, array_task=None)
        raise squeue.SlurmError(f"Slurm refused the jobs: {str(error).strip()}") from None
    number = first.job_id.partition("_")[0]
    log.info("Submitted %d to Slurm as job %s. Logs: %s", len(jobs), number, first_log.parent)
    return number, {
        job.spec.identity: array_task for job, array_task in zip(jobs, tasks, strict=True)
    }


def _largest_array() -> int:
    configuration = squeue.ask("scontrol", "show", "config")
    limits = re.findall(r"(?:MaxArraySize|max_tasks)\s*=\s*(\d+)", configuration)
    return max(1, min(map(int, limits)))


def _events_file(job: Job, array_task: ArrayTask) -> Path:
    return job.folder.slurm_log(array_task).with_suffix(".events")
