"""Tables as titled grids of text. Every format draws these, so all agree on the numbers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from clbench.core.identity import RunSpec, grouped, variants_by_group
from clbench.reporting.metrics import COSTS, Metric
from clbench.reporting.naming import Naming
from clbench.reporting.notes import notes
from clbench.reporting.significance import MIN_SEEDS, Difference, Summary
from clbench.reporting.tables import Rank, Row, Table
from clbench.storage.runs import Unfinished

_CANNOT_TELL = (
    '"Cannot tell" means that the corrected p is 0.05 or more: the seeds are too few or too noisy'
    " to show a difference. It does not mean that the methods are equal."
)
_TABLES_ACROSS = 5


class Cell(NamedTuple):
    text: str
    value: float | None = None  # what it sorts by. Cells with none are words, set flush left
    rank: Rank | None = None


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    body: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    is_detail: bool = False  # the page folds it when it is long
    key: str = "results"  # from which LaTeX makes its label

    def all_notes(self, best: str, tied: str) -> list[str]:
        """Its notes, after one that explains these two marks if it has any."""
        ranks = {cell.rank for line in self.body for cell in line}
        if "best" not in ranks:
            return self.notes
        if "tied" in ranks:
            others = f"{tied} cannot be told from it (paired t-test, Holm-corrected p ≥ 0.05)."
        else:
            others = (
                "A paired t-test tells it from each unmarked ranked row (Holm-corrected p < 0.05)."
            )
        return [f"{best} the best mean. {others}", *self.notes]

    def without(self, columns: Collection[str]) -> "Grid":
        kept = [index for index, name in enumerate(self.header) if name not in columns]
        body = [[line[index] for index in kept] for line in self.body]
        return replace(self, header=[self.header[index] for index in kept], body=body)

    def without_empty_columns(self) -> "Grid":
        columns = zip(self.header, *self.body, strict=True)
        return self.without([name for name, *cells in columns if not any(c.text for c in cells)])

    @property
    def numeric(self) -> list[bool]:
        columns = range(len(self.header))
        return [any(line[i].value is not None for line in self.body) for i in columns]


def spread(metric: Metric, summary: Summary) -> Cell:
    """Mean ± deviation for a score, and the mean alone for a cost."""
    if summary.mean is None:
        return Cell("")
    deviation = "" if summary.std is None or metric in COSTS else f" ± {summary.std:.2f}"
    return Cell(metric.text(summary.mean) + deviation, summary.mean)


def row_cell(row: Row, metric: Metric, rank: Rank | None = None) -> Cell:
    cell = spread(metric, row.summary(metric))
    return Cell(f"†{cell.text}" if row.is_inflated(metric) else cell.text, cell.value, rank)


def column(table: Table, metric: Metric) -> list[Cell]:
    leaders = table.leaders(metric)
    return [row_cell(row, metric, leaders.get(row)) for row in table.rows]


def leaderboard(table: Table, metrics: Sequence[Metric]) -> Grid:
    shown = [metric for metric in metrics if table.has(metric)]
    columns = [
        [Cell(row.name) for row in table.rows],
        [Cell(str(len(row.runs)), len(row.runs)) for row in table.rows],
        *(column(table, metric) for metric in shown),
    ]
    return Grid(
        table.title,
        ["Method", "Seeds", *(metric.title for metric in shown)],
        [list(line) for line in zip(*columns, strict=True)],
        list(notes(table, shown)),
        key=table.label,
    )


def side_by_side(tables: Sequence[Table], metrics: Sequence[Metric]) -> list[Grid]:
    """The shape of a paper's table: a block a metric, a line a method and a column a benchmark."""
    starts = range(0, len(tables), _TABLES_ACROSS)
    return [_pivot(tables[start : start + _TABLES_ACROSS], metrics) for start in starts]


def _pivot(tables: Sequence[Table], metrics: Sequence[Metric]) -> Grid:
    names = [table.benchmark for table in tables]
    numbered = len(set(names)) < len(names)
    numbers = [f"({n}) " if numbered else "" for n, _ in enumerate(tables, 1)]
    names = [number + name for number, name in zip(numbers, names, strict=True)]
    labels = dict.fromkeys(row.name for table in tables for row in table.rows)
    body = []
    for metric in metrics:
        columns = [_cells_by_label(table, metric) for table in tables]
        lines = {label: [cells.get(label, Cell("")) for cells in columns] for label in labels}
        body += [
            [Cell(metric.title), Cell(label), *line]
            for label, line in lines.items()
            if any(cell.text for cell in line)
        ]
    said = [
        (note, name)
        for name, table in zip(names, tables, strict=True)
        for note in notes(table, [metric for metric in metrics if table.has(metric)])
    ]
    remarks = [
        note if len(pairs) == len(tables) else f"{', '.join(name for _, name in pairs)}: {note}"
        for note, pairs in grouped(said, lambda pair: pair[0]).items()
    ]
    title = "; ".join(number + table.title for number, table in zip(numbers, tables, strict=True))
    return Grid(title, ["Metric", "Method", *names], body, remarks)


def _cells_by_label(table: Table, metric: Metric) -> dict[str, Cell]:
    most = max(len(row.runs) for row in table.rows)
    return {
        row.name: cell._replace(text=f"{cell.text} (n={len(row.runs)})")
        if cell.text and len(row.runs) < most
        else cell
        for row, cell in zip(table.rows, column(table, metric), strict=True)
    }


def differences(table: Table, metrics: Sequence[Metric]) -> list[Grid]:
    """The table's rows less its baseline: one grid, or none if there is nothing to compare."""
    body = [
        [Cell(metric.title), Cell(row.name), *_difference_cells(difference)]
        for metric in metrics
        for row, difference in table.differences(metric).items()
    ]
    if not body or table.baseline is None:
        return []
    header = ["Metric", "Method", "Seeds", "Difference", "95% interval", "p (Holm)", "Verdict"]
    test = (
        f"Two-sided t-test, paired by seed, on at least {MIN_SEEDS} seeds. p is Holm-corrected "
        "over the methods of a metric; intervals are not. The test assumes normal differences: "
        "with five seeds, an exact permutation test cannot give p below 0.0625."
    )
    title = f"Differences from {table.baseline.name} on {table.title}"
    said = [_CANNOT_TELL] if any(line[-1].text == "cannot tell" for line in body) else []
    return [Grid(title, header, body, [*said, test], is_detail=True, key=f"{table.label}-tests")]


def _difference_cells(d: Difference) -> list[Cell]:
    return [
        Cell(str(d.seeds), d.seeds),
        Cell("" if d.mean is None else f"{d.mean:+z.2f}", d.mean),
        Cell("" if d.low is None else f"[{d.low:+z.2f}, {d.high:+z.2f}]", d.low),
        Cell("" if d.p is None else "<0.001" if d.p < 0.001 else f"{d.p:.3f}", d.p),
        Cell(d.verdict),
    ]


def left_out(
    unfinished: Sequence[Unfinished], finished: Sequence[RunSpec], naming: Naming
) -> list[Grid]:
    """The runs that have no result: one grid, or none."""
    variants = variants_by_group([*(mark.spec for mark in unfinished), *finished])
    body = []
    for marks in grouped(unfinished, lambda mark: (mark.spec.group, mark.error)).values():
        spec, error = marks[0].spec, marks[0].error
        seeds = ", ".join(map(str, sorted(mark.spec.seed for mark in marks)))
        state = "unfinished" if error is None else f"failed: {error}"
        label = naming.row(spec.method, variants[spec.group])
        body.append([*map(Cell, (label, naming.benchmark(spec), spec.protocol, seeds, state))])
    header = ["Method", "Dataset", "Protocol", "Seeds", "State"]
    title = "Runs with no result, which no mean includes"
    return [Grid(title, header, body, is_detail=True, key="unfinished")] if body else []
