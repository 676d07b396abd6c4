"""How each row of a figure is drawn, so that any two can be told apart, also in greyscale."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.colors import to_rgb

from clbench.core.identity import grouped
from clbench.core.shipped import titles
from clbench.reporting.figures.canvas import Style
from clbench.reporting.tables import Row

COLOURS = (
    *("#1f6fd0", "#d62728", "#117733", "#e69f00", "#7f3c8d", "#000000", "#56b4e9", "#e377c2"),
    *("#8c564b", "#44aa99", "#999933", "#8a8a8a", "#332288", "#f0722b", "#a50f5a", "#6fcf3c"),
    *("#9c8cf0", "#005f69", "#ff2fa0", "#d2a679"),
)
_MARKERS = "osD^vPX*<>pdh"
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
_FILLS = ("full", "none", "left", "right", "top", "bottom")


class Styles:
    """A method has one marker, and a built-in one the same in every report. A row has one colour.

    It is its method's usual colour, unless that is too like one that an earlier row has taken.
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        by_method = grouped(dict.fromkeys(rows), lambda row: row.first.method)
        built_in = [*titles("method")]
        users = sorted(by_method.keys() - {*built_in})
        places = [
            (variant, (users if method in users else built_in).index(method), row)
            for method, siblings in by_method.items()
            for variant, row in enumerate(siblings)
        ]
        self._styles: dict[Row, Style] = {}
        for variant, number, row in sorted(places, key=lambda place: place[:2]):
            taken = [style["color"] for style in self._styles.values()]
            self._styles[row] = {
                "color": _unlike(taken, usual=COLOURS[number % len(COLOURS)]),
                "marker": _MARKERS[number % len(_MARKERS)],
                "linestyle": _DASHES[variant % len(_DASHES)],
                "fillstyle": _FILLS[variant % len(_FILLS)],
            }

    def __call__(self, row: Row, **changes: Any) -> Style:
        return self._styles[row] | changes


def _unlike(taken: Sequence[str], usual: str) -> str:
    def gap(colour: str) -> float:
        return min((math.dist(to_rgb(colour), to_rgb(other)) for other in taken), default=1)

    free = (colour for colour in (usual, *COLOURS) if gap(colour) > 0.4)
    return next(free, None) or max((usual, *COLOURS), key=gap)
