"""Metrics against an option that a method's rows vary."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from clbench.core.files import safe_name
from clbench.core.identity import grouped
from clbench.core.text import assignment, assignments, labelled, printable
from clbench.reporting.figures import canvas
from clbench.reporting.figures.canvas import Plot, Style
from clbench.reporting.figures.styles import Styles
from clbench.reporting.metrics import Metric
from clbench.reporting.tables import Row

_MOST_LINES, _MOST_LEVELS, _MOST_TICKS = 10, 4, 7


def ablations(rows: Sequence[Row], metrics: Sequence[Metric]) -> Iterator[Plot]:
    options = dict.fromkeys(key for row in rows for key in row.varied if key in row.first.settings)
    for option in options if metrics else ():
        swept = [row for row in rows if option in row.varied and option in row.first.settings]
        lines = grouped(swept, partial(_name_without, option=option))
        lines = {name: points for name, points in lines.items() if len(points) > 1}
        if 0 < len(lines) <= _MOST_LINES:
            others = [row for row in rows if not row.varied]
            yield _ablation(option, lines, others if len(others) <= _MOST_LEVELS else [], metrics)


def _name_without(row: Row, option: str) -> str:
    rest = {key: value for key, value in row.varied.items() if key != option}
    if row.first.chosen_task not in (None, 0):
        rest["chosen_task"] = row.first.chosen_task
    return labelled(row.naming.row(row.first.method), assignments(rest))


def _ablation(
    option: str, lines: dict[str, list[Row]], levels: list[Row], metrics: Sequence[Metric]
) -> Plot:
    styles = Styles([*(points[0] for points in lines.values()), *levels])
    shown: dict[str, Style] = {name: styles(points[0]) for name, points in lines.items()}
    dashes = cycle(["--", ":", "-."])
    shown |= {row.name: styles(row, marker="", linestyle=next(dashes)) for row in levels}
    swept = [row for points in lines.values() for row in points]
    figure, grid = canvas.panels(len(metrics), 1, 1.2 if metrics[1:] else 1.8, sharex=True)
    places = _lay_out(grid[-1], option, swept)
    for axes, metric in zip(grid, metrics, strict=True):
        for name, points in lines.items():
            x = [places[row] for row in points]
            mean, std = np.array([row.summary(metric) for row in points], float).T
            axes.errorbar(x, mean, std, elinewidth=0.7, capsize=1.5, **shown[name])
        for row in levels:
            if (level := row.summary(metric)).mean is not None:
                axes.axhline(level.mean, **shown[row.name])
        axes.set_ylabel(f"{metric.title} ({metric.unit})".replace("_tc", ", chosen task"))
        axes.grid(axis="y")
    counts = {len(row.runs) for row in [*swept, *levels]}
    seeds = canvas.about_seeds(counts).replace("n seeds", f"{min(counts)} to {max(counts)} seeds")
    canvas.legend(figure, shown, seeds)
    caption = f"The effect of {option}. Bars reach one deviation over seeds."
    if levels:
        caption += " A level is the mean of a method that does not vary it."
    return Plot(f"ablation-{safe_name(option)}", caption, figure)


def _lay_out(axes: Axes, option: str, rows: Sequence[Row]) -> dict[Row, float]:
    """Each row's place on the axis: its value or, where numbers will not do, its turn."""
    values = {row: row.varied[option] for row in rows}
    texts = {row: printable(assignment("", value)[1:]) for row, value in values.items()}
    axes.set_xlabel(printable(option))
    turns = [*dict.fromkeys(texts.values())]
    places: dict[Row, float] = {row: turns.index(texts[row]) for row in rows}
    if all(type(value) in (int, float) for value in values.values()):
        texts = {row: f"{value:g}" for row, value in values.items()}
        distinct = sorted({*values.values()})
        gaps = np.diff(distinct)
        is_crowded = gaps.min() < gaps.max() / 4
        if is_crowded and distinct[0] > 0 and distinct[-1] >= 10 * distinct[0]:
            axes.set_xscale("log")
            axes.minorticks_off()
        elif is_crowded and len(distinct) <= _MOST_TICKS:
            values = {row: distinct.index(value) for row, value in values.items()}
        places = values
    ticks = {places[row]: texts[row] for row in rows}
    if len(ticks) <= _MOST_TICKS or places is not values:
        axes.set_xticks([*ticks], [*ticks.values()])
    axes.margins(x=0.08)
    return places
