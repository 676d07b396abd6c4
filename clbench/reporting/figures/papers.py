"""Figures of several chosen tasks and of relative costs, drawn from our runs alone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from clbench.core.files import safe_name
from clbench.core.identity import chosen_tasks, grouped
from clbench.reporting.figures import canvas
from clbench.reporting.figures.canvas import Plot
from clbench.reporting.figures.styles import Styles
from clbench.reporting.naming import Naming

if TYPE_CHECKING:
    from clbench.reporting.targets import Target


def by_chosen_task(name: str, lines: Sequence["Target"], naming: Naming) -> Plot | None:
    followed = [
        (task, line.row)
        for line in lines
        if line.row
        for task in chosen_tasks(line.chosen_task)
        if task < line.row.first.tasks - 1  # the last task's panel would have one point
    ]
    if not followed:
        return None
    firsts = {row.label: row for _, row in reversed(followed)}
    styles, by_task = Styles(firsts.values()), grouped(followed, lambda pair: pair[0])
    with canvas.house_style():
        figure, grid = canvas.small_panels(len(by_task))
        for axes, (task, pairs) in zip(grid, by_task.items(), strict=True):
            for place, (_, row) in enumerate(pairs):
                x, by_seed = (
                    np.arange(task, row.first.tasks),
                    canvas.accuracies(row)[:, task:, task],
                )
                style = styles(firsts[row.label], markevery=canvas.staggered(place, len(x)))
                axes.plot(x, by_seed.mean(axis=0), **style)
                canvas.band(axes, x, by_seed, style["color"])
            canvas.name_panel(axes, f"Chosen task {task}")
            canvas.count_tasks(axes)
        figure.supxlabel("After task")
        figure.supylabel("Chosen task's accuracy (%)")
        canvas.legend_of_rows(figure, {row: styles(row) for row in reversed(firsts.values())})
    return Plot(
        safe_name(name), f"{_conditions(lines, naming)}: each chosen task's accuracy.", figure
    )


def relative_costs(name: str, lines: Sequence["Target"], naming: Naming) -> Plot | None:
    by_cost = grouped((line for line in lines if line.largest), lambda line: line.metric)
    by_cost = {cost: bars for cost, bars in by_cost.items() if len(bars) > 1}
    if not by_cost:
        return None
    firsts = {line.label: line.row for line in lines if line.row}
    styles = Styles(firsts.values())
    with canvas.house_style():
        figure, grid = canvas.panels(len(by_cost), 1, height=1.5)
        for axes, (cost, bars) in zip(grid, by_cost.items(), strict=True):
            drawn = axes.barh(
                [line.name(naming) for line in bars],
                [line.relative or 0 for line in bars],
                color=[styles(firsts[line.label])["color"] for line in bars],
            )
            values = ["" if line.relative is None else f"{line.relative:.2f}" for line in bars]
            axes.bar_label(drawn, values, padding=3)
            axes.margins(x=0.18)
            axes.set_xlabel(f"{cost.title}: relative to {cost.text(bars[0].largest or 0)}")
            axes.invert_yaxis()
    caption = f"{_conditions(lines, naming)}: each cost, relative to the largest of ours."
    return Plot(safe_name(name), caption, figure)


def _conditions(lines: Sequence["Target"], naming: Naming) -> str:
    spec = lines[0].specs[0]
    return f"{naming.benchmark(spec)}, {spec.protocol} protocol, {spec.backbone}"
