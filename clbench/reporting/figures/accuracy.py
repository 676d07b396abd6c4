"""Accuracy as tasks arrive, and the accuracy matrices."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from clbench.reporting.figures import canvas
from clbench.reporting.figures.canvas import Plot, Values
from clbench.reporting.figures.styles import Styles
from clbench.reporting.tables import Row

# For each closer view: it shows lines that stay within this share of the last view's height.
_CROWDED = (1 / 8, 1 / 5)


def progress(rows: Sequence[Row], styles: Styles) -> Plot:
    by_seed = {row: _mean_so_far(canvas.accuracies(row)) for row in rows}
    views = _closer_views({row: values.mean(axis=0) for row, values in by_seed.items()})
    figure, (whole, *closer) = canvas.panels(1 + len(views), 1, 1.5 if views else 2, sharex=True)
    _lines(whole, by_seed, styles)
    whole.set_ylabel("Mean accuracy so far (%)")
    for axes, crowd in zip(closer, views, strict=True):
        centre = np.mean([by_seed[row].mean(axis=0) for row in crowd], axis=0)
        gaps = {row: by_seed[row] - centre for row in crowd}
        _lines(axes, gaps, styles)
        means = [values.mean(axis=0) for values in gaps.values()]
        margin = np.ptp(means) / 8
        axes.set(
            ylabel="Difference (points)", ylim=(np.min(means) - margin, np.max(means) + margin)
        )
        canvas.name_panel(axes, f"The {len(crowd)} closest lines, less their mean")
    figure.axes[-1].set_xlabel("After task")
    canvas.legend_of_rows(figure, {row: styles(row) for row in rows})
    caption = "The mean accuracy on the tasks so far. The legend is in the table's order."
    if views:
        caption += " Lines that lie close together are drawn again below, less their mean."
    if any(row.first.traits.joint for row in rows):
        caption += " A dotted level is a method that learns all tasks at once."
    return Plot("accuracy", caption, figure)


def _mean_so_far(matrices: Values) -> Values:
    return np.stack([matrices[:, i, : i + 1].mean(axis=1) for i in range(matrices.shape[1])], 1)


def _lines(axes: Axes, by_seed: Mapping[Row, Values], styles: Styles) -> None:
    for place, (row, values) in reversed(list(enumerate(by_seed.items()))):
        means = values.mean(axis=0)
        axes.plot(means, markevery=canvas.staggered(place, len(means)), **styles(row))
        canvas.band(axes, range(len(means)), values, styles(row)["color"], among=len(by_seed))
        if row.first.traits.joint:
            axes.axhline(means[-1], **styles(row, linestyle=":", marker=""))
    axes.grid(axis="y")
    canvas.count_tasks(axes)


def _closer_views(means: Mapping[Row, Values]) -> list[list[Row]]:
    """The largest crowd of lines, and then the largest crowd within it."""
    lines = {row: line for row, line in means.items() if not np.isnan(line).any()}
    views: list[list[Row]] = []
    while len(lines) > 1 and len(views) < len(_CROWDED):
        reach = _CROWDED[len(views)] * np.ptp([*lines.values()])
        crowds = (
            [row for row, line in lines.items() if np.abs(line - middle).max() <= reach]
            for middle in lines.values()
        )
        crowd = max(crowds, key=len)
        differ = np.ptp([lines[row] for row in crowd], axis=0).any()
        if len(crowd) < min(3, len(means)) or not differ:
            break
        views.append(crowd)
        centre = np.mean([lines[row] for row in crowd], axis=0)
        lines = {row: lines[row] - centre for row in crowd}
    return views


def matrices(rows: Sequence[Row]) -> Plot:
    means = [canvas.accuracies(row).mean(axis=0) for row in rows]
    low, high = np.nanmin(means), np.nanmax(means)
    figure, grid = canvas.small_panels(len(rows), sharex=True, sharey=True)
    for axes, row, matrix in zip(grid, rows, means, strict=True):
        image = axes.imshow(matrix, cmap="viridis", vmin=low, vmax=high, aspect="auto")
        canvas.count_tasks(axes)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        canvas.name_panel(axes, row.name)
    figure.colorbar(image, ax=grid, label="Accuracy (%)", location="top", aspect=40, pad=0.02)
    figure.set_figheight(figure.get_figheight() + 0.45)
    figure.supxlabel("Tested on task")
    figure.supylabel("After task")
    caption = "The accuracy matrix, averaged over seeds. A column that darkens is a task forgotten."
    return Plot("matrix", caption, figure)
