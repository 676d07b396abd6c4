"""The chosen tasks' accuracy, and the detector that decides when they are revisited."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from clbench.core.identity import chosen_tasks
from clbench.core.results import Event, RunResult
from clbench.reporting.figures import canvas
from clbench.reporting.figures.canvas import Plot, Values
from clbench.reporting.figures.styles import Styles
from clbench.reporting.metrics import METRICS
from clbench.reporting.tables import Row

_MOST_PANELS, _MOST_DETECTORS = 21, 5
_RING: dict[str, Any] = {"marker": "o", "ls": "none", "mfc": "none", "mec": "0.1", "mew": 0.6}
_DETECTED = {"task", "distance", "upper", "lower", "threshold", "fired"}


def chosen_task(rows: Sequence[Row], styles: Styles) -> Plot | None:
    followed = [
        (row, task)
        for row in rows
        if row.values(METRICS["bwt_tc"])
        for task in chosen_tasks(row.chosen_task)
        if task < row.first.tasks - 1
    ]
    if not followed:
        return None
    figure, grid = canvas.small_panels(len(followed[:_MOST_PANELS]), sharex=True)
    for axes, (row, task) in zip(grid, followed, strict=False):
        by_seed = canvas.accuracies(row)[:, :, task]
        axes.plot(by_seed.T, color="0.75", linewidth=0.5)
        axes.plot(by_seed.mean(axis=0), **styles(row, markevery=[-1], linewidth=1.4, zorder=3))
        canvas.band(axes, range(row.first.tasks), by_seed, styles(row)["color"])
        for run, trace in zip(row.runs, by_seed, strict=True):
            after = [event["task"] for event in _events(run, "revisit", task)]
            axes.plot(after, trace[after], markersize=3, **_RING)
        axes.margins(x=0.06)
        _fit_percentages(axes, by_seed)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        canvas.count_tasks(axes)
        canvas.name_panel(axes, _title(row, task, followed))
    figure.supxlabel("After task")
    tasks = {task for _, task in followed}
    whose = f"Task {tasks.pop()}'s" if len(tasks) == 1 else "Chosen task's"
    figure.supylabel(f"{whose} accuracy (%)")
    caption = (
        "The chosen task's accuracy: each of n seeds in grey, and their mean and deviation in"
        " colour. A ring marks a revisit. Each panel has its own scale."
    )
    if followed[_MOST_PANELS:]:
        caption += f" It shows the first {_MOST_PANELS} panels."
    return Plot("chosen-task", caption, figure)


def _title(row: Row, task: int, among: Sequence[tuple[Row, int]]) -> str:
    is_the_only_task = all(other == task for _, other in among)
    return canvas.with_seeds(row) + ("" if is_the_only_task else f", task {task}")


def _fit_percentages(axes: Axes, values: Values) -> None:
    """Span at least two points, so that noise looks small, and keep the ticks within 0 to 100."""
    low, high = np.nanmin(values), np.nanmax(values)
    span = max(high - low, 2)
    bottom = np.clip((low + high - span) / 2, 0, 100 - span)
    axes.set_ylim(bottom - span / 10, bottom + span * 1.1)


def _events(run: RunResult, kind: str, chosen: int) -> list[Event]:
    """An event that names no chosen task is about the one that the run was trained for."""
    own = chosen if run.chosen_task is None else chosen_tasks(run.chosen_task)[0]
    return [e for e in run.events if e.get("kind") == kind and e.get("chosen", own) == chosen]


def detector(rows: Sequence[Row], styles: Styles) -> Plot | None:
    traces = {
        (row, task): found
        for row in rows
        for task in chosen_tasks(row.chosen_task)
        if (found := _detections(row, task))
    }
    if not traces:
        return None
    cut = f" It shows the first {_MOST_DETECTORS}." if len(traces) > _MOST_DETECTORS else ""
    traces = dict(islice(traces.items(), _MOST_DETECTORS))
    figure, grid = canvas.panels(2 * len(traces), 2, 1.1 if len(traces) > 1 else 1.4, sharex=True)
    for left, right, ((row, task), runs) in zip(grid[::2], grid[1::2], traces.items(), strict=True):
        for events in runs:
            is_first = events is runs[0]
            style = (
                styles(row, markersize=2, zorder=3) if is_first else {"color": "0.75", "lw": 0.5}
            )
            tasks = [event["task"] for event in events]
            sums = np.array([max(event["upper"], event["lower"]) for event in events])
            left.plot(tasks, [event["distance"] for event in events], **style)
            right.plot(tasks, sums, **style)
            fired = np.where([event["fired"] for event in events], sums, np.nan)
            right.plot(tasks, fired, markersize=6 if is_first else 3, **_RING)
        right.axhline(runs[0][0]["threshold"], color="0.3", linestyle="--", linewidth=0.7)
        left.set_ylabel("Distance W")
        right.set_ylabel("Cumulative sum")
        right.margins(y=0.1)
        for axes in (left, right):
            canvas.count_tasks(axes)
            canvas.name_panel(axes, _title(row, task, [*traces]))
    figure.supxlabel("After task")
    caption = (
        "The change detector, with the first seed in colour and the others in grey: the distance "
        "between gradients, and the larger of its two cumulative sums. A ring marks where that "
        "passed the dashed threshold and the detector fired."
    )
    return Plot("detector", caption + cut, figure)


def _detections(row: Row, chosen: int) -> list[list[Event]]:
    by_run = (
        [event for event in _events(run, "detect", chosen) if event.keys() >= _DETECTED]
        for run in row.runs
    )
    return [events for events in by_run if events]
