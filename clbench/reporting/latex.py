"""Grids as booktabs tables that pdflatex accepts, whatever the names hold."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from clbench.core.text import printable
from clbench.reporting.grids import Cell, Grid

_LONGEST_UNBROKEN = 40
_MOST_LINES = 40
_MOST_FLOATS = 16
_SPELLED = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # `\\` would take them as its own
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "−": r"$-$",
    "†": r"\dag{}",
}
_IN_EVERY_FONT = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")


def latex(grids: Iterable[Grid]) -> str:
    tables = [_table(part) for grid in grids for part in _page_sized(grid)]
    # LaTeX gives up when too many floats wait for a place.
    tables[_MOST_FLOATS::_MOST_FLOATS] = [
        f"\\clearpage\n{table}" for table in tables[_MOST_FLOATS::_MOST_FLOATS]
    ]
    return "\n".join([r"% Needs \usepackage{booktabs}.", *tables])


def _page_sized(grid: Grid) -> Iterator[Grid]:
    """A float cannot break across pages, and would lose its last lines."""
    yield replace(grid, body=grid.body[:_MOST_LINES])
    for start in range(_MOST_LINES, len(grid.body), _MOST_LINES):
        body = grid.body[start : start + _MOST_LINES]
        yield replace(grid, title=f"{grid.title} (continued)", body=body)


def _table(grid: Grid) -> str:
    layout = "".join(
        "r" if numeric else _words_column(line[index] for line in grid.body)
        for index, numeric in enumerate(grid.numeric)
    )
    notes = grid.all_notes("Bold: the")
    lines = [
        r"\begin{table*}",
        rf"\caption{{{_escaped(grid.title)}.}}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\smallskip",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        _line(map(Cell, grid.header)),
    ]
    block = None
    for first, *rest in grid.body:
        # Lines that share a metric form one block, which names it once.
        previous, block = block, first.text if grid.header[0] == "Metric" else ""
        if block != previous:
            lines.append(r"\midrule")
        lines.append(_line([Cell("") if block and block == previous else first, *rest]))
    lines += [r"\bottomrule", r"\end{tabular}"]
    if notes:
        lines += [r"\par\smallskip\raggedright", *(rf"{_escaped(note)}\par" for note in notes)]
    return "\n".join([*lines, r"\end{table*}", ""])


def _words_column(cells: Iterable[Cell]) -> str:
    is_long = any(len(cell.text) > _LONGEST_UNBROKEN for cell in cells)
    return r"p{0.35\linewidth}" if is_long else "l"


def _line(cells: Iterable[Cell]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(cell: Cell) -> str:
    text = _escaped(cell.text if cell.value is None else cell.text.replace("-", "−"))
    return rf"\textbf{{{text}}}" if cell.bold else text


def _escaped(text: str) -> str:
    spelled = "".join(
        _SPELLED.get(c) or (c if _IN_EVERY_FONT.match(c) else f"(U+{ord(c):04X})")
        for c in printable(text)
    )
    return re.sub(r"\b(BWT|ACC|Gain)\\_tc\b", r"\1$_{t_c}$", re.sub("-(?=-)", "-{}", spelled))
