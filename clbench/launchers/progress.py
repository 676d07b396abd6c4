"""Showing a sweep's progress on standard error: live on a terminal, as plain lines elsewhere."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from clbench.core.errors import log
from clbench.core.identity import variants_by_group
from clbench.core.results import Event
from clbench.core.text import labelled
from clbench.launchers.trackers import ENDINGS
from clbench.planning.jobs import Job

QUIET_SECONDS = 15  # between plain lines
LONG_RUN_SECONDS = 20 * 60


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


@dataclass
class _Active:
    title: str
    task_seconds: list[float] = field(default_factory=list)
    status: str = "starting"

    def seconds_left(self, epoch: Event, tasks: int) -> float:
        """Until a task has finished, this assumes that none stops early."""
        a_task = fmean(self.task_seconds or [epoch["epochs"] * epoch["seconds"]])
        next_epoch = epoch["seconds"] if epoch["epoch"] < epoch["epochs"] else 0
        in_this_task = max(a_task - epoch["epoch"] * epoch["seconds"], next_epoch)
        return float(in_this_task + (tasks - epoch["task"] - 1) * a_task)

    def outcome(self, ending: Event) -> str:
        if ending["kind"] == "failed":
            return f"failed: {ending['error']}"
        if ending["kind"] == "skipped":
            return "done by another command"
        return f"done in {duration(ending['seconds'])}"


class Progress:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.total, self.ended = len(jobs), 0
        self.variants = variants_by_group(job.spec for job in jobs)
        self.active: dict[str, _Active] = {}
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.live = Live(console=self.console, transient=True, redirect_stdout=False)
        self.last_line = time.monotonic()
        self.warned = False

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.live.stop()

    def __call__(self, job: Job, event: Event) -> None:
        key, kind = job.spec.identity, event["kind"]
        if kind == "warning":
            log.warning("%s", event["message"])
            return
        if key not in self.active:
            number, variant = self.ended + len(self.active) + 1, self.variants[job.spec.group]
            name = labelled(job.spec.label, variant)
            self.active[key] = _Active(f"[{number}/{self.total}] {name}")
        run = self.active[key]
        if kind == "started" and event["task"]:
            self._line(f"{run.title}: continues after task {event['task']}/{job.spec.tasks}")
        elif kind == "epoch":
            self._epoch(job, run, event)
        elif kind == "task":
            run.task_seconds.append(event["seconds"])
        elif kind in ENDINGS:
            self._line(f"{run.title}: {run.outcome(event)}")
            self.ended += 1
            del self.active[key]
        self.live.update(Text("\n".join(f"{r.title}: {r.status}" for r in self.active.values())))

    def _epoch(self, job: Job, run: _Active, event: Event) -> None:
        left = run.seconds_left(event, 1 if job.joint else job.spec.tasks)
        task = "all tasks" if job.joint else f"task {event['task'] + 1}/{job.spec.tasks}"
        epoch = f"{event['label']} epoch {event['epoch']}/{event['epochs']}".lstrip()
        accuracy = event["validation_accuracy"]
        score = f"loss {event['loss']:.3f}" if accuracy is None else f"validation {accuracy:.1f}%"
        run.status = f"{task}, {epoch}, {score}, {duration(left)} left"
        if left > LONG_RUN_SECONDS and job.spec.device == "cpu" and not self.warned:
            self.warned = True
            notice = f"On this CPU, {job.spec.label} takes about {duration(left)}"
            notice += ", or less if it stops early."
            if self.total > 1:
                notice += f" It is one of {self.total} runs."
            if job.spec.protocol != "fast":
                notice += " --protocol fast trains 10 epochs a task."
            self._line(notice)
        if not self.console.is_terminal and time.monotonic() - self.last_line > QUIET_SECONDS:
            self._line(f"{run.title}: {run.status}")

    def _line(self, text: str) -> None:
        self.console.print(Text(text))
        self.last_line = time.monotonic()
