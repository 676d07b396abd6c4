"""Showing a sweep's progress on standard error: live on a terminal, as plain lines elsewhere."""

import time
from collections import Counter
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
FOR_THE_DISPLAY = ("steps", "features", "debugging")  # kinds of event that no callback gets


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


@dataclass
class _Active:
    title: str
    group: str
    started: float = field(default_factory=time.monotonic)
    is_resumed: bool = False
    task_seconds: list[float] = field(default_factory=list)
    epoch_seconds: list[float] = field(default_factory=list)
    earlier_epochs: int = 0  # how many of them belong to finished tasks
    left: float | None = None
    status: str = "starting"
    score: str = ""

    @property
    def whole(self) -> float:
        """The seconds from its start to its end, which may still lie ahead."""
        return time.monotonic() - self.started + (self.left or 0)

    @property
    def slowdown(self) -> float:
        """How much longer this task's epochs last than earlier ones, as when replay begins."""
        earlier = self.epoch_seconds[: self.earlier_epochs]
        current = self.epoch_seconds[self.earlier_epochs :] or self.epoch_seconds[-1:]
        return fmean(current) / fmean(earlier) if any(earlier) else 1

    def seconds_left(self, event: Event, tasks: int) -> float:
        """Until a task has finished, this assumes that none stops early."""
        share = event.get("share", 1)
        an_epoch = self.epoch_seconds[-1] if self.epoch_seconds else event["seconds"] / share
        epochs_done = event["epoch"] - 1 + share
        a_task = fmean(self.task_seconds or [event["epochs"] * an_epoch]) * self.slowdown
        at_least = min(event["epochs"] - epochs_done, 1) * an_epoch
        in_this_task = max(a_task - epochs_done * an_epoch, at_least)
        return float(in_this_task + (tasks - event["task"] - 1) * a_task)

    def outcome(self, ending: Event) -> str:
        if ending["kind"] == "failed":
            return f"failed: {ending['error']}"
        if ending["kind"] == "skipped":
            return "done by another command"
        return f"done in {duration(ending['seconds'])}"


class Progress:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.total, self.ended = len(jobs), 0
        settings = {job.spec.group: job.settings for job in jobs}
        self.variants = variants_by_group((job.spec for job in jobs), settings)
        self.waiting = Counter(job.spec.group for job in jobs)
        self.active: dict[str, _Active] = {}
        self.most_at_once = 1
        self.run_seconds: dict[str, float] = {}  # by group, of its latest run or as foreseen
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
        key, kind, group = job.spec.identity, event["kind"], job.spec.group
        if kind == "warning":
            log.warning("%s", event["message"])
            return
        if key not in self.active:
            number = self.ended + len(self.active) + 1
            name = labelled(job.spec.label, self.variants[group])
            self.active[key] = _Active(f"[{number}/{self.total}] {name}", group)
            self.waiting[group] -= 1
            self.most_at_once = max(self.most_at_once, len(self.active))
        run = self.active[key]
        if kind == "started" and event["task"]:
            run.is_resumed = True
            self._line(f"{run.title}: continues after task {event['task']}/{job.spec.tasks}")
        elif kind in ("steps", "epoch"):
            self._training(job, run, event)
        elif kind == "features":
            self._extracting(job, run, event)
        elif kind == "task":
            run.task_seconds.append(event["seconds"])
            run.earlier_epochs = len(run.epoch_seconds)
        elif kind == "debugging":
            self.live.stop()
        elif kind in ENDINGS:
            self._end(run, event)
            del self.active[key]
        lines = [f"{each.title}: {each.status}" for each in self.active.values()]
        self.live.update(Text("\n".join(filter(None, [*lines, self._in_all()]))))

    def sweep_seconds_left(self) -> float | None:
        """A row that has not begun is taken to last as long as the others do on average."""
        if not self.run_seconds:
            return None
        usual = fmean(self.run_seconds.values())
        waiting = [(n, self.run_seconds.get(group, usual)) for group, n in self.waiting.items()]
        running = [
            self.run_seconds.get(run.group, usual) if run.left is None else run.left
            for run in self.active.values()
        ]
        work = sum(running) + sum(count * seconds for count, seconds in waiting)
        return max([work / self.most_at_once, *running])

    def _in_all(self) -> str:
        left = self.sweep_seconds_left() if self.waiting.total() > 0 else None
        return f"All {self.total} runs: about {duration(left)} left" if left else ""

    def _training(self, job: Job, run: _Active, event: Event) -> None:
        epoch = f"{event['label']} epoch {event['epoch']}/{event['epochs']}".lstrip()
        if event["kind"] == "steps":
            epoch += f" ({event['share']:.0%})"
        else:
            run.epoch_seconds.append(event["seconds"])
            accuracy = event["validation_accuracy"]
            run.score = f"loss {event['loss']:.3f}"
            if accuracy is not None:
                run.score = f"validation {accuracy:.1f}%"
        run.left = run.seconds_left(event, 1 if job.joint else job.spec.tasks)
        if not run.is_resumed:
            self.run_seconds[run.group] = run.whole
        task = "all tasks" if job.joint else f"task {event['task'] + 1}/{job.spec.tasks}"
        run.status = ", ".join(filter(None, [task, epoch, run.score, f"{duration(run.left)} left"]))
        if run.left > LONG_RUN_SECONDS and job.spec.device == "cpu" and not self.warned:
            self._warn_of_length(job, run.left)
        self._now_and_then(run)

    def _extracting(self, job: Job, run: _Active, event: Event) -> None:
        run.status = (
            f"task {event['task'] + 1}/{job.spec.tasks}, extracting features once for all runs,"
            f" {event['missing']:,} images and {duration(event['seconds'])} left in this task"
        )
        self._now_and_then(run)

    def _now_and_then(self, run: _Active) -> None:
        if not self.console.is_terminal and time.monotonic() - self.last_line > QUIET_SECONDS:
            self._line(". ".join(filter(None, [f"{run.title}: {run.status}", self._in_all()])))

    def _end(self, run: _Active, ending: Event) -> None:
        run.left = 0
        if ending["kind"] == "finished" and not run.is_resumed:
            self.run_seconds[run.group] = run.whole
        self._line(f"{run.title}: {run.outcome(ending)}")
        self.ended += 1

    def _warn_of_length(self, job: Job, seconds: float) -> None:
        self.warned = True
        notice = f"On this CPU, {job.spec.label} takes about {duration(seconds)}"
        notice += ", or less if it stops early."
        if self.total > 1:
            notice += f" It is one of {self.total} runs."
        if job.spec.protocol != "fast":
            notice += " --protocol fast trains 10 epochs a task."
        self._line(notice)

    def _line(self, text: str) -> None:
        self.console.print(Text(text))
        self.last_line = time.monotonic()
