"""What all figures share: their size and type, panels, legends and error bands."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from clbench.core.text import counted, printable
from clbench.reporting.tables import Row

Values = NDArray[np.float64]
Style = dict[str, Any]

WIDTH = 3.3  # inches: a column of a two-column page
_LETTERS_ACROSS = 66  # in a legend or a line of titles
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_RC: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "font.size": 7.5,
    "axes.titlesize": 7,
    "axes.titlepad": 3,
    "figure.labelsize": 7.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.fontsize": 6.5,
    "legend.title_fontsize": 6.5,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.9,  # or the markers made of strokes fade beside the filled ones
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "clbench",
    "savefig.dpi": 300,
}


def house_style() -> Any:
    return matplotlib.style.context(_RC, after_reset=True)


class HouseFigure(Figure):
    """It keeps its style when the user saves it, or a notebook shows it."""

    def savefig(self, fname: Any, **options: Any) -> None:
        format = options.get("format") or Path(str(fname)).suffix.lstrip(".")
        options.setdefault("metadata", _UNDATED.get(format))
        with house_style():
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        return encoded(self, "png", dpi=150)


class Plot(NamedTuple):
    name: str
    caption: str
    figure: Figure


def encoded(figure: Figure, format: str, **options: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=format, **options)
    return image.getvalue()


def panels(count: int, across: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, at most `across` in a line, each line `height` inches tall."""
    down = math.ceil(count / across)
    across = math.ceil(count / down)
    figure = HouseFigure((WIDTH, down * height + 0.35), layout="constrained")
    grid = list(figure.subplots(down, across, squeeze=False, **shared).flat)
    for spare in range(count, len(grid)):
        grid[spare].remove()
        grid[spare - across].tick_params(labelbottom=True)
    return figure, grid[:count]


def small_panels(count: int, **shared: Any) -> tuple[Figure, list[Axes]]:
    across = 1 if count == 1 else 2 if count in (2, 4) else 3
    return panels(count, across, height={1: 1.8, 2: 1.25, 3: 1.0}[across], **shared)


def name_panel(axes: Axes, name: str) -> None:
    spec = axes.get_subplotspec()
    across = spec.get_geometry()[1] if spec else 1
    width, size = {1: (52, 7), 2: (24, 6.5), 3: (13, 6)}[across]
    axes.set_title(_folded(name, width), fontsize=size)


def legend(figure: Figure, styles: Mapping[str, Style], title: str = "") -> None:
    """Above the panels, in as many columns as fit. The figure grows to hold it."""
    labels = [_folded(label, _LETTERS_ACROSS - 10) for label in styles]
    widest = max(len(line) for label in labels for line in label.splitlines() or [""])
    columns = max(1, min(len(labels), _LETTERS_ACROSS // (widest + 8)))
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(
        handles, labels, loc="outside upper center", ncols=columns, handlelength=2.6, title=title
    )
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns) + bool(title)
    figure.set_figheight(figure.get_figheight() + 0.12 * lines + 0.05)


def legend_of_rows(figure: Figure, styles: Mapping[Row, Style]) -> None:
    """It gives the number of seeds once or, if they differ, for each row."""
    counts = {len(row.runs) for row in styles}
    named = {with_seeds(row) if len(counts) > 1 else row.name: s for row, s in styles.items()}
    legend(figure, named, about_seeds(counts))


def about_seeds(counts: set[int]) -> str:
    if counts == {1}:
        return "1 seed"
    seeds = counted(min(counts), "seed") if len(counts) == 1 else "n seeds"
    return f"Mean ± standard deviation of {seeds}"


def with_seeds(row: Row) -> str:
    return f"{row.name}, n={len(row.runs)}"


def band(
    axes: Axes, x: Sequence[float] | NDArray[Any], by_seed: Values, colour: Any, among: int = 1
) -> None:
    """One standard deviation either side of the mean. It is fainter among many."""
    if len(by_seed) > 1:
        mean, deviation = by_seed.mean(axis=0), by_seed.std(axis=0, ddof=1)
        top = np.minimum(mean + deviation, max(100, np.nanmax(by_seed)))  # no accuracy is higher
        alpha = 0.14 if among <= 3 else 0.07
        axes.fill_between(x, mean - deviation, top, color=colour, alpha=alpha, linewidth=0)


def count_tasks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def logarithmic(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def staggered(place: int, tasks: int) -> list[int]:
    """Where a line has markers: at its end, and out of step with lines that it may cover."""
    step = math.ceil(tasks / 4)
    return [*range(place % step, tasks - 1, step), tasks - 1]


def accuracies(row: Row) -> Values:
    """Seeds × after task × on task, with NaN where undefined."""
    padded = [[r + [None] * (run.tasks - len(r)) for r in run.accuracy] for run in row.runs]
    return np.array(padded, dtype=float)


def _folded(label: str, width: int) -> str:
    return textwrap.fill(printable(label), width, max_lines=4, placeholder="…")
