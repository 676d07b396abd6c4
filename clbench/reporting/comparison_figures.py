"""Figures of several chosen tasks and of relative costs, drawn from our runs alone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from clbench.core.files import safe_name
from clbench.core.identity import grouped
from clbench.reporting import figures
from clbench.reporting.figures import Plot, Styles

if TYPE_CHECKING:
    from clbench.reporting.comparison import Target


def chosen_tasks(name: str, lines: Sequence["Target"], styles: Styles) -> Plot:
    by_task = grouped((line.row for line in lines if line.row), lambda row: row.chosen_task)
    with figures.house_style():
        figure, grid = figures.panels(len(by_task), 3, height=1.8 if len(by_task) > 3 else 3)
        for axes, (task, rows) in zip(grid, by_task.items(), strict=True):
            for place, row in enumerate(rows):
                means = figures.accuracy(row).mean(axis=0)[task:, task]
                style = styles(row, markevery=figures.staggered(place, len(means)), markersize=4)
                axes.plot(np.arange(task, row.first.tasks), means, **style)
            axes.set_title(f"Chosen task {task}")
            figures.count_tasks(axes)
        figure.supxlabel("After task")
        figure.supylabel("Chosen task's accuracy (%)")
        figures.legend(figure, [row for rows in by_task.values() for row in rows], styles)
    caption = f"{_conditions(lines)}: each chosen task's accuracy, averaged over seeds."
    return Plot(safe_name(name), caption, figure)


def relative_costs(name: str, lines: Sequence["Target"], styles: Styles) -> Plot:
    by_cost = grouped((line for line in lines if line.largest), lambda line: line.metric)
    with figures.house_style():
        figure, grid = figures.panels(len(by_cost), len(by_cost), height=2.2, sharey=True)
        for axes, (cost, bars) in zip(grid, by_cost.items(), strict=True):
            drawn = axes.barh(
                [line.label for line in bars],
                [line.relative or 0 for line in bars],
                color=[styles(line.row)["color"] for line in bars if line.row],
            )
            values = ["" if line.relative is None else f"{line.relative:.2f}" for line in bars]
            axes.bar_label(drawn, values, padding=3)
            largest = cost.text(bars[0].largest or 0)
            axes.set(xlim=(0, 1.12), xlabel=f"{cost.title}: relative to {largest}")
        grid[0].invert_yaxis()
    caption = f"{_conditions(lines)}: each cost, relative to the largest of ours."
    return Plot(safe_name(name), caption, figure)


def _conditions(lines: Sequence["Target"]) -> str:
    spec = lines[0].specs[0]
    return f"{spec.dataset}, {spec.protocol} protocol, {spec.backbone}"
