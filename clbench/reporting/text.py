"""Sheets for the terminal and as Markdown."""

import re
import textwrap
from collections.abc import Iterable

from tabulate import tabulate

from clbench.phrases import printable
from clbench.reporting.sheets import BOLD_MEANS, Sheet

_WIDTH = 100
_WIDEST_CELL = 48


def terminal(sheets: Iterable[Sheet]) -> str:
    blocks = []
    for sheet in sheets:
        body = [
            [_wrapped("*" * cell.bold + cell.text, _WIDEST_CELL) for cell in line]
            for line in sheet.body
        ]
        notes = [f"* The {BOLD_MEANS}"] * sheet.has_bold + sheet.notes
        blocks += [
            _wrapped(sheet.title, _WIDTH),
            _grid(sheet, [*map(printable, sheet.header)], body, "simple"),
            "\n".join(_wrapped(note, _WIDTH) for note in notes),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _wrapped(text: str, width: int) -> str:
    line = printable(text)
    return line if len(line) <= width else textwrap.fill(line, width, subsequent_indent="  ")


def markdown(sheets: Iterable[Sheet]) -> str:
    blocks = []
    for sheet in sheets:
        body = [
            [f"**{_escaped(cell.text)}**" if cell.bold else _escaped(cell.text) for cell in line]
            for line in sheet.body
        ]
        notes = [f"Bold: the {BOLD_MEANS}"] * sheet.has_bold + sheet.notes
        blocks += [
            f"### {_escaped(sheet.title)}",
            _grid(sheet, [*map(_escaped, sheet.header)], body, "pipe"),
            "\n".join(f"- {_escaped(note)}" for note in notes),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escaped(text: str) -> str:
    # An underscore inside a word is no markup, so `leaf_ncd` stays as it is typed.
    markup = r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, r"\\\g<0>", printable(text))


def _grid(sheet: Sheet, header: list[str], body: list[list[str]], style: str) -> str:
    align = ["right" if numeric else "left" for numeric in sheet.numeric]
    return str(tabulate(body, header, style, colalign=align, disable_numparse=True))
