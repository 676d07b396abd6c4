"""The figures of a table. Colour and marker go by method, so they also read in greyscale."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from importlib.metadata import distribution
from itertools import islice
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from clbench.core.files import safe_name
from clbench.core.identity import grouped
from clbench.core.results import RunResult
from clbench.core.text import printable
from clbench.reporting.metrics import METRICS, Metric
from clbench.reporting.tables import Row, Table

MOST_ROWS = 20
_MOST_DETECTORS = 5
_WIDTH = 8.0
_COLOURS = (
    "#8c564b #e69f00 #7f3c8d #000000 #56b4e9 #6b6b6b #d62728 #e377c2 "
    "#f0722b #a50f5a #999933 #44aa99 #332288 #117733 #1f6fd0 #b8860b #00838f"
)
_MARKERS = "<>Dx^+op*d1PXvs234h"
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
_RING: dict[str, Any] = {"marker": "o", "ls": "none", "mfc": "none", "mec": "0.1", "mew": 0.7}
_RC: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.labelsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "lines.markeredgewidth": 1.3,  # or the markers made of strokes fade beside the filled ones
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "clbench",
    "savefig.dpi": 200,
}


def house_style() -> Any:
    return matplotlib.style.context(_RC, after_reset=True)


class Plot(NamedTuple):
    name: str
    caption: str
    figure: Figure

    def encoded(self, format: str) -> bytes:
        image = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        with house_style():
            self.figure.savefig(image, format=format, metadata=undated)
        return image.getvalue()


class Styles:
    """How each row is drawn. Built-in methods look the same in every report.

    The numbers of colours and markers share no factor, so 323 methods each get their own pair.
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        rows = list(rows)
        built_in = distribution("clbench").entry_points.select(group="clbench.methods").names
        others = {row.first.method for row in rows} - built_in
        self._methods = [*sorted(built_in), *sorted(others)]
        self._labels = grouped(sorted({(r.first.method, r.label) for r in rows}), lambda p: p[0])

    def __call__(self, row: Row, **changes: Any) -> dict[str, Any]:
        method, colours = row.first.method, _COLOURS.split()
        number = self._methods.index(method)
        variant = self._labels[method].index((method, row.label))
        return {
            "color": colours[number % len(colours)],
            "marker": _MARKERS[number % len(_MARKERS)],
            "linestyle": _DASHES[variant % len(_DASHES)],
            "fillstyle": ("full", "none", "left", "right", "top", "bottom")[variant % 6],
            **changes,
        }


def draw(table: Table, styles: Styles) -> list[Plot]:
    rows = _drawn(table.rows)
    memories = [METRICS[key] for key in ("peak_gpu_mb", "peak_ram_mb", "state_mb")]
    with house_style():
        plots = [
            _progress(rows, styles),
            _chosen_task(rows, styles),
            _matrices(rows),
            _against("time", [METRICS["train_seconds"]], rows, styles),
            _against("memory", [m for m in memories if table.has(m)], rows, styles),
            _detector(rows, styles),
        ]
    cut = (
        f" Only {MOST_ROWS} of the {len(table.rows)} rows are drawn." if rows != table.rows else ""
    )
    prefix = safe_name(f"{table.name}-{table.first.protocol}")
    return [Plot(f"{prefix}-{p.name}", p.caption + cut, p.figure) for p in plots if p]


def _drawn(rows: Sequence[Row]) -> list[Row]:
    """As many rows as stay legible: each method's best, before any method's second."""
    best = {alike[0] for alike in grouped(rows, lambda row: row.first.method).values()}
    kept = set(sorted(rows, key=lambda row: row not in best)[:MOST_ROWS])
    return [row for row in rows if row in kept]


def _progress(rows: Sequence[Row], styles: Styles) -> Plot:
    figure, (axes,) = panels(1, 1, height=4.4)
    for place, row in reversed(list(enumerate(rows))):
        means = [line[: i + 1].mean() for i, line in enumerate(accuracy(row).mean(axis=0))]
        axes.plot(means, markevery=staggered(place, len(means)), **styles(row))
        if row.first.traits.joint:
            axes.axhline(means[-1], **styles(row, linestyle=":", marker=""))
    axes.set(xlabel="After task", ylabel="Mean accuracy on the tasks so far (%)")
    axes.grid(axis="y", color="0.92")
    count_tasks(axes)
    legend(figure, rows, styles)
    caption = "Accuracy as tasks arrive, averaged over seeds. The legend is in the table's order."
    if any(row.first.traits.joint for row in rows):
        caption += " A dotted level is a method that learns all tasks at once."
    return Plot("accuracy", caption, figure)


def _chosen_task(rows: Sequence[Row], styles: Styles) -> Plot | None:
    rows = [row for row in rows if row.values(METRICS["bwt_tc"])]
    if not rows:
        return None
    figure, grid = panels(len(rows), 4, height=1.6 if rows[3:] else 2.4, sharex=True)
    for axes, row in zip(grid, rows, strict=True):
        by_seed = accuracy(row)[:, :, row.chosen_task]
        axes.plot(by_seed.T, color="0.75", linewidth=0.6)
        axes.plot(by_seed.mean(axis=0), **styles(row, markevery=[-1], linewidth=1.8, zorder=3))
        for run, trace in zip(row.runs, by_seed, strict=True):
            tasks = revisits(run)
            axes.plot(tasks, trace[tasks], markersize=3.5, **_RING)
        axes.margins(x=0.06)
        _fit_percentages(axes, by_seed)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        count_tasks(axes)
        _name_panel(axes, row, len(grid))
    figure.supxlabel("After task")
    figure.supylabel("Chosen task's accuracy (%)")
    caption = (
        "The chosen task's accuracy: each seed in grey, and their mean in colour. A ring marks a "
        "revisit. Each panel has its own scale."
    )
    return Plot("chosen-task", caption, figure)


def _fit_percentages(axes: Axes, values: NDArray[np.float64]) -> None:
    """Span at least two points, so that noise looks small, and keep the ticks within 0 to 100."""
    low, high = np.nanmin(values), np.nanmax(values)
    span = max(high - low, 2)
    bottom = np.clip((low + high - span) / 2, 0, 100 - span)
    axes.set_ylim(bottom - span / 10, bottom + span * 1.1)


def revisits(run: RunResult) -> list[int]:
    return [event["task"] for event in run.events if event.get("kind") == "revisit"]


def _matrices(rows: Sequence[Row]) -> Plot:
    means = [accuracy(row).mean(axis=0) for row in rows]
    low, high = np.nanmin(means), np.nanmax(means)
    figure, grid = panels(len(rows), 5, height=1.6 if rows[3:] else 2.4, sharex=True, sharey=True)
    for axes, row, matrix in zip(grid, rows, means, strict=True):
        image = axes.imshow(matrix, cmap="viridis", vmin=low, vmax=high)
        count_tasks(axes)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        _name_panel(axes, row, len(grid))
    figure.colorbar(image, ax=grid, label="Accuracy (%)", shrink=0.8, aspect=30)
    figure.supxlabel("Tested on task")
    figure.supylabel("After task")
    caption = "The accuracy matrix, averaged over seeds. A column that darkens is a task forgotten."
    return Plot("matrix", caption, figure)


def _against(name: str, costs: Sequence[Metric], rows: Sequence[Row], styles: Styles) -> Plot:
    figure, grid = panels(len(costs), len(costs), height=4.0, sharey=True)
    for axes, cost in zip(grid, costs, strict=True):
        amounts = {row: amount for row in rows if (amount := row.summary(cost).mean) is not None}
        for row, amount in amounts.items():
            mean, std = row.summary(METRICS["acc"])
            style = styles(row, linestyle="none", markersize=7, alpha=0.85)
            style["zorder"] = (
                2 if style["marker"] in "sD" else 3
            )  # the widest would hide a neighbour
            axes.errorbar(amount, mean or np.nan, std, elinewidth=0.6, **style)
        if amounts and 0 < 10 * min(amounts.values()) < max(amounts.values()):
            _logarithmic(axes)
        axes.set_xlabel(f"{cost.title} ({cost.unit})")
        axes.grid(color="0.92")
    grid[0].set_ylabel("ACC (%)")
    legend(figure, rows, styles, linestyle="none")
    caption = f"Accuracy against {name}. Bars reach one deviation over seeds."
    if name == "time" and any(row.shared_device for row in rows):
        caption += " Some times are inflated, because runs shared the device."
    if len({row.hardware for row in rows}) > 1:
        caption += " These costs come from unlike hardware, and do not compare."
    return Plot(name, caption, figure)


def _logarithmic(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def _detector(rows: Sequence[Row], styles: Styles) -> Plot | None:
    traces = {row: found for row in rows if (found := _detections(row))}
    if not traces:
        return None
    cut = f" It shows the first {_MOST_DETECTORS} rows." if len(traces) > _MOST_DETECTORS else ""
    traces = dict(islice(traces.items(), _MOST_DETECTORS))
    figure, grid = panels(2 * len(traces), 2, height=1.6 if len(traces) > 1 else 2.6, sharex=True)
    for left, right, (row, runs) in zip(grid[::2], grid[1::2], traces.items(), strict=True):
        for events in runs:
            is_first = events is runs[0]
            style = (
                styles(row, markersize=3, zorder=3) if is_first else {"color": "0.75", "lw": 0.6}
            )
            tasks = [event["task"] for event in events]
            sums = np.array([max(event["upper"], event["lower"]) for event in events])
            left.plot(tasks, [event["distance"] for event in events], **style)
            right.plot(tasks, sums, **style)
            fired = np.where([event["fired"] for event in events], sums, np.nan)
            right.plot(tasks, fired, markersize=8 if is_first else 3.5, **_RING)
        right.axhline(runs[0][0]["threshold"], color="0.3", linestyle="--", linewidth=0.8)
        left.set_ylabel("Distance W")
        right.set_ylabel("Larger of C⁺ and C⁻")
        right.margins(y=0.1)
        for axes in (left, right):
            count_tasks(axes)
            _name_panel(axes, row, 2)
    figure.supxlabel("After task")
    caption = (
        "The change detector, with the first seed in colour and the others in grey: the distance "
        "between gradients, and its cumulative sum. A ring marks where the sum passed the dashed "
        "threshold and the detector fired."
    )
    return Plot("detector", caption + cut, figure)


def _detections(row: Row) -> list[list[dict[str, Any]]]:
    needed = {"task", "distance", "upper", "lower", "threshold", "fired"}
    by_run = (
        [event for event in run.events if event.get("kind") == "detect" and needed <= event.keys()]
        for run in row.runs
    )
    return [events for events in by_run if events]


def accuracy(row: Row) -> NDArray[np.float64]:
    """Seeds × after task × on task, with NaN where undefined."""
    padded = [[r + [None] * (run.tasks - len(r)) for r in run.accuracy] for run in row.runs]
    return np.array(padded, dtype=float)


def panels(count: int, across: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, at most `across` in a line, each line `height` inches tall."""
    down = math.ceil(count / across)
    across = math.ceil(count / down)
    figure = Figure((_WIDTH, down * height + 0.5), layout="constrained")
    grid = list(figure.subplots(down, across, squeeze=False, **shared).flat)
    for spare in range(count, len(grid)):
        grid[spare].remove()
        grid[spare - across].tick_params(labelbottom=True)
    return figure, grid[:count]


def legend(figure: Figure, rows: Sequence[Row], styles: Styles, **changes: Any) -> None:
    distinct = {row.label: row for row in rows}
    handles = [Line2D([], [], **styles(row, **changes)) for row in distinct.values()]
    labels = [_folded(label, 30) for label in distinct]
    figure.legend(handles, labels, loc="outside right upper", handlelength=3.6)
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(max(figure.get_figheight(), 0.2 * lines + 0.3))


def count_tasks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _name_panel(axes: Axes, row: Row, count: int) -> None:
    is_tight = count > 2 and len(row.label) > 18
    width = 120 // min(count, 5) if is_tight else 45
    axes.set_title(_folded(row.label, width), fontsize=7 if is_tight else None)


def _folded(label: str, width: int) -> str:
    return textwrap.fill(printable(label), width, max_lines=3, placeholder="…")


def staggered(place: int, tasks: int) -> list[int]:
    """Where a line has markers: at its end, and out of step with lines that it may cover."""
    step = math.ceil(tasks / 4)
    return [*range(place % step, tasks - 1, step), tasks - 1]
