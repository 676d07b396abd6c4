"""Accuracy against time and memory."""

from collections.abc import Sequence

import numpy as np

from clbench.reporting.figures import canvas
from clbench.reporting.figures.canvas import Plot
from clbench.reporting.figures.styles import Styles
from clbench.reporting.metrics import METRICS, Metric
from clbench.reporting.tables import Row


def against(name: str, costs: Sequence[Metric], rows: Sequence[Row], styles: Styles) -> Plot:
    points = {row: styles(row, linestyle="none", markersize=4.5, alpha=0.85) for row in rows}
    figure, grid = canvas.panels(len(costs), 1, height=1.5 if costs[1:] else 2, sharey=True)
    for axes, cost in zip(grid, costs, strict=True):
        amounts = {row: amount for row in rows if (amount := row.summary(cost).mean) is not None}
        for row, amount in amounts.items():
            mean, std = row.summary(METRICS["acc"])
            depth = 2 if points[row]["marker"] in "sD" else 3  # the widest would hide a neighbour
            axes.errorbar(amount, mean or np.nan, std, elinewidth=0.6, zorder=depth, **points[row])
        if amounts and 0 < 10 * min(amounts.values()) < max(amounts.values()):
            canvas.logarithmic(axes)
        axes.set(xlabel=f"{cost.title} ({cost.unit})", ylabel="ACC (%)")
        axes.grid()
    canvas.legend_of_rows(figure, points)
    caption = f"Accuracy against {name}. Bars reach one deviation over seeds."
    if name == "time" and any(row.shared_device for row in rows):
        caption += " Some times are inflated, because runs shared the device."
    if len({row.hardware for row in rows}) > 1:
        caption += " These costs come from unlike hardware, and do not compare."
    return Plot(name, caption, figure)
