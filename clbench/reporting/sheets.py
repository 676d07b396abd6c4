"""Tables as titled grids of text. Every format draws these, so all agree on the numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from clbench import metrics
from clbench.phrases import counted, labelled, some
from clbench.reporting.boards import Board, Row, grouped, variants_by_group
from clbench.reporting.measures import COSTS, MEASURES, Measure
from clbench.reporting.significance import MIN_SEEDS, Difference, Summary
from clbench.spec import RunResult, RunSpec
from clbench.store import Unfinished

BOLD_MEANS = "best, or cannot be told from it (paired t-test over seeds, Holm-corrected p ≥ 0.05)."
SHARED_MEANS = "† Other runs shared the device, so this time is inflated."
_BOARDS_ACROSS = 5
_FEW_TEST_IMAGES = 30


class Cell(NamedTuple):
    text: str
    value: float | None = None  # what it sorts by. Cells with none are words, set flush left
    bold: bool = False


@dataclass(frozen=True)
class Sheet:
    title: str
    header: list[str]
    body: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    is_detail: bool = False  # the page folds it when it is long

    @property
    def has_bold(self) -> bool:
        return any(cell.bold for line in self.body for cell in line)

    @property
    def numeric(self) -> list[bool]:
        columns = range(len(self.header))
        return [any(line[i].value is not None for line in self.body) for i in columns]


def spread(measure: Measure, summary: Summary) -> Cell:
    """Mean ± deviation for a score, and the mean alone for a cost."""
    if summary.mean is None:
        return Cell("")
    deviation = "" if summary.std is None or measure in COSTS else f" ± {summary.std:.2f}"
    return Cell(measure.text(summary.mean) + deviation, summary.mean)


def row_cell(row: Row, measure: Measure, bold: bool = False) -> Cell:
    cell = spread(measure, row.summary(measure))
    return Cell("†" * row.is_inflated(measure) + cell.text, cell.value, bold)


def column(board: Board, measure: Measure) -> list[Cell]:
    leaders = board.leaders(measure)
    return [row_cell(row, measure, row in leaders) for row in board.rows]


def leaderboard(board: Board, measures: Sequence[Measure]) -> Sheet:
    shown = [measure for measure in measures if board.has(measure)]
    columns = [
        [Cell(row.label) for row in board.rows],
        [Cell(str(len(row.runs)), len(row.runs)) for row in board.rows],
        *(column(board, measure) for measure in shown),
    ]
    return Sheet(
        board.title,
        ["Method", "Seeds", *(measure.title for measure in shown)],
        [list(line) for line in zip(*columns, strict=True)],
        list(notes(board, shown)),
    )


def side_by_side(boards: Sequence[Board], measures: Sequence[Measure]) -> list[Sheet]:
    """The shape of a paper's table: a block a metric, a line a method and a column a benchmark."""
    starts = range(0, len(boards), _BOARDS_ACROSS)
    return [_pivot(boards[start : start + _BOARDS_ACROSS], measures) for start in starts]


def _pivot(boards: Sequence[Board], measures: Sequence[Measure]) -> Sheet:
    names = [board.first.dataset for board in boards]
    numbered = len(set(names)) < len(names)
    numbers = [f"({n}) " * numbered for n, _ in enumerate(boards, 1)]
    names = [number + name for number, name in zip(numbers, names, strict=True)]
    labels = dict.fromkeys(row.label for board in boards for row in board.rows)
    body = []
    for measure in measures:
        columns = [_cells_by_label(board, measure) for board in boards]
        lines = {label: [cells.get(label, Cell("")) for cells in columns] for label in labels}
        body += [
            [Cell(measure.title), Cell(label), *line]
            for label, line in lines.items()
            if any(cell.text for cell in line)
        ]
    said = [
        (note, name)
        for name, board in zip(names, boards, strict=True)
        for note in notes(board, [measure for measure in measures if board.has(measure)])
    ]
    remarks = [
        note if len(pairs) == len(boards) else f"{', '.join(name for _, name in pairs)}: {note}"
        for note, pairs in grouped(said, lambda pair: pair[0]).items()
    ]
    title = "; ".join(number + board.title for number, board in zip(numbers, boards, strict=True))
    return Sheet(title, ["Metric", "Method", *names], body, remarks)


def _cells_by_label(board: Board, measure: Measure) -> dict[str, Cell]:
    most = max(len(row.runs) for row in board.rows)
    return {
        row.label: cell._replace(text=f"{cell.text} (n={len(row.runs)})")
        if cell.text and len(row.runs) < most
        else cell
        for row, cell in zip(board.rows, column(board, measure), strict=True)
    }


def notes(board: Board, shown: Sequence[Measure]) -> Iterator[str]:
    """What a reader must know to read the board's numbers rightly."""
    contenders = [row for row in board.rows if not row.first.traits.reference]
    references = [row for row in board.rows if row.first.traits.reference]
    if references and len(contenders) > 1:
        yield f"Shown for reference, and not ranked: {_labels(references)}."
    if len(contenders) > 1 and (unranked := _with_too_few_seeds(board, contenders)):
        who = "nothing is ranked" if unranked == contenders else f"not ranked: {_labels(unranked)}"
        yield f"Too few seeds to test (it takes {MIN_SEEDS} in common), so {who}."
    elsewhere = [row for row in board.rows if row.chosen_task != board.chosen_task]
    if elsewhere and any(measure.of_chosen_task for measure in shown):
        yield "A row with its own chosen_task is measured on that task, and not ranked on it."
    for twins in grouped(board.rows, _outcome).values():
        if len(twins) > 1:
            yield f"Identical accuracies on every seed: {_labels(twins)}."
    if MEASURES["fwt"] in shown and (alone := next(r.alone for r in board.rows if r.alone)):
        yield f"FWT is over {alone.label}, on the seeds that a row shares with it."
    yield from _small_test_splits(board)
    yield from _conflicts(board)
    if any(measure in COSTS for measure in shown):
        yield from _cost_notes(board)
    for row in board.rows:
        said = Counter(note for run in row.runs for note in dict.fromkeys(run.notes))
        for note, seeds in said.items():
            yield f"{row.label}, {seeds} of {counted(len(row.runs), 'seed')}: {note}"


def _small_test_splits(board: Board) -> Iterator[str]:
    by_run = [run.test_sizes for row in board.rows for run in row.runs if run.test_sizes]
    fewest = [min(sizes) for sizes in zip(*by_run, strict=True)]
    small = {task: size for task, size in enumerate(fewest) if size < _FEW_TEST_IMAGES}
    if small:
        tasks = some(f"task {task} has {size}" for task, size in small.items())
        step = 100 / min(fewest) / len(fewest)
        yield f"Few test images: {tasks}. One image moves ACC by up to {step:.1f} points."


def _conflicts(board: Board) -> Iterator[str]:
    def scored(run: RunResult) -> str:
        return f"{metrics.acc(run.accuracy):.2f} on {run.hardware}"

    for row in board.rows:
        for run in row.runs:
            if others := sorted({scored(c) for c in row.conflicts if c.seed == run.seed}):
                yield (
                    f"{row.label}, seed {run.seed}, is stored more than once, and the scores"
                    f" differ. The ACC of {scored(run)} counts, and not {' or '.join(others)}."
                )


def _with_too_few_seeds(board: Board, contenders: list[Row]) -> list[Row]:
    leaders = board.leaders(MEASURES["acc"])
    best = next((row for row in contenders if row in leaders), None)
    seeds = best.measured.keys() if best else set()
    return [row for row in contenders if len(row.measured.keys() & seeds) < MIN_SEEDS]


def _outcome(row: Row) -> int:
    return hash(tuple((run.seed, *map(tuple, run.accuracy)) for run in row.runs))


def _cost_notes(board: Board) -> Iterator[str]:
    if any(row.shared_device for row in board.rows):
        yield SHARED_MEANS
    machines = grouped(board.rows, lambda row: row.hardware)
    if len(machines) > 1:
        where = "; ".join(f"{_labels(rows)} on {name}" for name, rows in machines.items())
        yield f"Costs from unlike hardware do not compare: {where}."
    for row in board.rows:
        if len(row.timed) < len(row.runs):
            yield (
                f"{row.label} ran on unlike hardware. Its costs are those of the "
                f"{counted(len(row.timed), 'seed')} on {row.hardware}."
            )


def _labels(rows: Sequence[Row]) -> str:
    return ", ".join(row.label for row in rows)


def differences(board: Board, measures: Sequence[Measure]) -> list[Sheet]:
    """The board's rows less its baseline: one sheet, or none if there is nothing to compare."""
    body = [
        [Cell(measure.title), Cell(row.label), *_difference_cells(difference)]
        for measure in measures
        for row, difference in board.differences(measure).items()
    ]
    if not body or board.baseline is None:
        return []
    header = ["Metric", "Method", "Seeds", "Difference", "95% interval", "p (Holm)", "Verdict"]
    test = (
        f"Two-sided t-test, paired by seed, on at least {MIN_SEEDS} seeds. p is Holm-corrected "
        "over the methods of a metric; intervals are not. The test assumes normal differences: "
        "with five seeds, an exact permutation test cannot give p below 0.0625."
    )
    title = f"Differences from {board.baseline.label} on {board.title}"
    return [Sheet(title, header, body, [test], is_detail=True)]


def _difference_cells(d: Difference) -> list[Cell]:
    return [
        Cell(str(d.seeds), d.seeds),
        Cell("" if d.mean is None else f"{d.mean:+z.2f}", d.mean),
        Cell("" if d.low is None else f"[{d.low:+z.2f}, {d.high:+z.2f}]", d.low),
        Cell("" if d.p is None else "<0.001" if d.p < 0.001 else f"{d.p:.3f}", d.p),
        Cell(d.verdict),
    ]


def left_out(unfinished: Sequence[Unfinished], finished: Sequence[RunSpec]) -> list[Sheet]:
    """The runs that have no result: one sheet, or none."""
    variants = variants_by_group([*(mark.spec for mark in unfinished), *finished])
    body = []
    for marks in grouped(unfinished, lambda mark: (mark.spec.group, mark.error)).values():
        spec, error = marks[0].spec, marks[0].error
        seeds = ", ".join(map(str, sorted(mark.spec.seed for mark in marks)))
        state = "unfinished" if error is None else f"failed: {error}"
        label = labelled(spec.method, variants[spec.group])
        body.append([*map(Cell, (label, spec.dataset, spec.protocol, seeds, state))])
    header = ["Method", "Dataset", "Protocol", "Seeds", "State"]
    title = "Runs with no result, which no mean includes"
    return [Sheet(title, header, body, is_detail=True)] if body else []
