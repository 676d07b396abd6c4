"""Grids as booktabs tables that pdflatex accepts, whatever the names hold."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from clbench.core.errors import UsageError
from clbench.core.text import printable
from clbench.reporting.grids import Cell, Grid

_LONGEST_UNBROKEN = 40
_MOST_LINES = 40
_MOST_FLOATS = 16
_COLUMN_POINTS, _POINTS_A_LETTER = 230, 4.4  # of a two-column page, and of its footnotes' type
_MARKS = {"best": r"\textbf", "tied": r"\underline"}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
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


def latex(grids: Iterable[Grid], label: str | None = None) -> str:
    """`label` is the first table's. The others add a number to it."""
    if label and not re.fullmatch(r"[A-Za-z0-9:._/-]+", label):
        raise UsageError(f"{label!r} cannot be a LaTeX label. Use letters, digits and : . _ / -")
    tables, taken = [], Counter[str]()
    for part in (part for grid in grids for part in _page_sized(grid)):
        name = label or "tab:" + re.sub(r"[^A-Za-z0-9_]+", "-", part.key).strip("-")
        taken[name] += 1
        tables.append(_table(part, f"{name}-{taken[name]}" if taken[name] > 1 else name))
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


def _table(grid: Grid, label: str) -> str:
    if re.search(r", \d+ seeds?$", grid.title) and "Metric" not in grid.header:
        grid = grid.without(["Seeds"])  # the caption has them
    environment = "table" if "Metric" not in grid.header and _fits_a_column(grid) else "table*"
    has_deviations = any("±" in cell.text for line in grid.body for cell in line)
    scale = " Scores are in percent, ± the standard deviation over seeds." if has_deviations else ""
    layout = "".join(
        "r" if numeric else _words_column(line[index] for line in grid.body)
        for index, numeric in enumerate(grid.numeric)
    )
    notes = grid.all_notes("Bold is", "An underlined one")
    lines = [
        rf"\begin{{{environment}}}",
        rf"\caption{{{_escaped(f'{grid.title}.{scale}')}}}",
        rf"\label{{{label}}}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.15}",
        r"\medskip",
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
        lines += [r"\par\medskip\raggedright", *(rf"{_escaped(note)}\par" for note in notes)]
    return "\n".join([*lines, rf"\end{{{environment}}}", ""])


def _fits_a_column(grid: Grid) -> bool:
    columns = zip(grid.header, *([cell.text for cell in line] for line in grid.body), strict=True)
    points = sum(_POINTS_A_LETTER * max(map(len, column)) + 8 for column in columns)
    return points <= _COLUMN_POINTS


def _words_column(cells: Iterable[Cell]) -> str:
    is_long = any(len(cell.text) > _LONGEST_UNBROKEN for cell in cells)
    return r"p{0.35\linewidth}" if is_long else "l"


def _line(cells: Iterable[Cell]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(cell: Cell) -> str:
    text = _escaped(cell.text if cell.value is None else cell.text.replace("-", "−"))
    return rf"{_MARKS[cell.rank]}{{{text}}}" if cell.rank else text


def _escaped(text: str) -> str:
    spelled = "".join(map(_character, printable(text)))
    return re.sub(r"\b(BWT|ACC|Gain)\\_tc\b", r"\1$_{t_c}$", re.sub("-(?=-)", "-{}", spelled))


def _character(character: str) -> str:
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.lower() if character.islower() else name.title()}$"
    plain = character if _IN_EVERY_FONT.match(character) else f"(U+{ord(character):04X})"
    return _SPELLED.get(character, plain)
