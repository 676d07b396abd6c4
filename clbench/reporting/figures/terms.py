"""The terms of a method's loss, over its training."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from clbench.core.results import RunResult
from clbench.reporting.figures import canvas
from clbench.reporting.figures.canvas import Plot, Values
from clbench.reporting.figures.styles import COLOURS
from clbench.reporting.tables import Row

_MOST_ROWS = 6
_WITHIN_A_TASK = np.linspace(0, 1, 20)


def loss_terms(rows: Sequence[Row]) -> Plot | None:
    named = {row: names for row in rows if (names := _terms(row))}
    if not named:
        return None
    shown = [*named][:_MOST_ROWS]
    looks = zip(cycle(COLOURS), cycle(["-", "--", ":", "-."]))
    terms = dict.fromkeys(name for row in shown for name in named[row])
    styles: dict[str, canvas.Style] = {
        name: {"color": c, "linestyle": d} for name, (c, d) in zip(terms, looks, strict=False)
    }
    figure, grid = canvas.panels(len(shown), 1, 1.0 if shown[1:] else 1.8, sharex=True, sharey=True)
    for axes, row in zip(grid, shown, strict=True):
        for task in range(row.first.tasks):
            x = task + 0.95 * _WITHIN_A_TASK
            for name in named[row]:
                found = [v for run in row.runs if (v := _stretched(run, task, name)) is not None]
                if found:
                    axes.plot(x, np.mean(found, axis=0), **styles[name])
                    canvas.band(axes, x, np.array(found), styles[name]["color"])
        canvas.count_tasks(axes)
        canvas.name_panel(axes, canvas.with_seeds(row))
    grid[-1].set_xlabel("Task, from its first epoch to its last")
    figure.supylabel("Term of the loss")
    canvas.legend(figure, styles)
    caption = "The terms of the training loss: the mean and deviation of n seeds, without revisits."
    if len(named) > _MOST_ROWS:
        caption += f" It shows the first {_MOST_ROWS} rows."
    return Plot("loss", caption, figure)


def _terms(row: Row) -> list[str]:
    curves = (curve for run in row.runs for curve in run.curves if not curve.label)
    return [*dict.fromkeys(name for curve in curves for name in curve.terms)]


def _stretched(run: RunResult, task: int, term: str) -> Values | None:
    """On a grid that all seeds share, since they can stop after different epochs."""
    curves = (curve for curve in run.curves if curve.task == task and not curve.label)
    if not (values := [value for curve in curves for value in curve.terms.get(term, ())]):
        return None
    return np.interp(_WITHIN_A_TASK, np.linspace(0, 1, len(values)), values)
