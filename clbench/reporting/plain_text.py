"""Grids for the terminal and as Markdown."""

import re
import textwrap
from collections.abc import Iterable

from tabulate import tabulate

from clbench.core.text import printable
from clbench.reporting.grids import Grid

_WIDTH = 100
_WIDEST_CELL = 48
_BEFORE = {"best": "*", "tied": "~", None: ""}
_AROUND = {"best": "**", "tied": "*", None: ""}


def terminal(grids: Iterable[Grid]) -> str:
    blocks = []
    for grid in grids:
        body = [
            [_wrapped(_BEFORE[cell.rank] + cell.text, _WIDEST_CELL) for cell in line]
            for line in grid.body
        ]
        blocks += [
            _wrapped(grid.title, _WIDTH),
            _grid(grid, [*map(printable, grid.header)], body, "simple"),
            "\n".join(_wrapped(note, _WIDTH) for note in grid.all_notes("* is", "~")),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _wrapped(text: str, width: int) -> str:
    line = printable(text)
    return line if len(line) <= width else textwrap.fill(line, width, subsequent_indent="  ")


def markdown(grids: Iterable[Grid]) -> str:
    blocks = []
    for grid in grids:
        body = [
            [_escaped(cell.text).join([_AROUND[cell.rank]] * 2) for cell in line]
            for line in grid.body
        ]
        blocks += [
            f"### {_escaped(grid.title)}",
            _grid(grid, [*map(_escaped, grid.header)], body, "pipe"),
            "\n".join(
                f"- {_escaped(note)}" for note in grid.all_notes("Bold is", "A mean in italics")
            ),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escaped(text: str) -> str:
    # An underscore inside a word is no markup, so `leaf_ncd` stays as it is typed.
    markup = r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, r"\\\g<0>", printable(text))


def _grid(grid: Grid, header: list[str], body: list[list[str]], style: str) -> str:
    align = ["right" if numeric else "left" for numeric in grid.numeric]
    return str(tabulate(body, header, style, colalign=align, disable_numparse=True))
