"""What a reader must know to read a table's numbers rightly."""

from collections import Counter
from collections.abc import Iterator, Sequence

from clbench.core.identity import grouped
from clbench.core.text import counted, some
from clbench.reporting.metrics import COSTS, METRICS, Metric
from clbench.reporting.significance import MIN_SEEDS
from clbench.reporting.tables import Row, Table

SHARED_MEANS = "† Other runs shared the device, so this time is inflated."
_FEW_TEST_IMAGES = 30


def notes(table: Table, shown: Sequence[Metric]) -> Iterator[str]:
    contenders = [row for row in table.rows if not row.first.traits.reference]
    references = [row for row in table.rows if row.first.traits.reference]
    if references and len(contenders) > 1:
        yield f"Shown for reference, and not ranked: {_labels(references)}."
    if len(contenders) > 1 and (unranked := _with_too_few_seeds(table, contenders)):
        who = "nothing is ranked" if unranked == contenders else f"not ranked: {_labels(unranked)}"
        yield f"Too few seeds to test (it takes {MIN_SEEDS} in common), so {who}."
    elsewhere = [row for row in table.rows if row.chosen_task != table.chosen_task]
    if elsewhere and any(metric.of_chosen_task for metric in shown):
        yield "A row with its own chosen_task is measured on that task, and not ranked on it."
    elif any(metric.of_chosen_task for metric in shown) and any(map(_is_rescored, table.rows)):
        yield "A row's chosen_task is what it was trained for. Its scores are for the title's."
    for twins in grouped(table.rows, _outcome).values():
        if len(twins) > 1:
            yield f"Identical accuracies on every seed: {_labels(twins)}."
    if METRICS["fwt"] in shown and (alone := next(r.alone for r in table.rows if r.alone)):
        yield f"FWT is over {alone.name}, on the seeds that a row shares with it."
    yield from _small_test_splits(table)
    yield from _conflicts(table)
    if any(metric in COSTS for metric in shown):
        yield from _cost_notes(table)
    for row in table.rows:
        said = Counter(note for run in row.runs for note in dict.fromkeys(run.notes))
        for note, seeds in said.items():
            yield f"{row.name}, {seeds} of {counted(len(row.runs), 'seed')}: {note}"


def _is_rescored(row: Row) -> bool:
    return row.first.chosen_task not in (None, row.chosen_task)


def _small_test_splits(table: Table) -> Iterator[str]:
    by_run = [run.test_sizes for row in table.rows for run in row.runs if run.test_sizes]
    fewest = [min(sizes) for sizes in zip(*by_run, strict=True)]
    small = {task: size for task, size in enumerate(fewest) if size < _FEW_TEST_IMAGES}
    if small:
        tasks = some(f"task {task} has {size}" for task, size in small.items())
        step = 100 / min(fewest) / len(fewest)
        yield f"Few test images: {tasks}. One image moves ACC by up to {step:.1f} points."


def _conflicts(table: Table) -> Iterator[str]:
    for row in table.rows:
        for run in row.runs:
            if others := sorted({c.summary for c in row.conflicts if c.seed == run.seed}):
                yield (
                    f"{row.name}, seed {run.seed}, is stored more than once, and the scores"
                    f" differ. The ACC of {run.summary} counts, and not {' or '.join(others)}."
                )


def _with_too_few_seeds(table: Table, contenders: list[Row]) -> list[Row]:
    leaders = table.leaders(METRICS["acc"])
    best = next((row for row in contenders if leaders.get(row) == "best"), None)
    seeds = best.measured.keys() if best else set()
    return [row for row in contenders if len(row.measured.keys() & seeds) < MIN_SEEDS]


def _outcome(row: Row) -> int:
    return hash(tuple((run.seed, *map(tuple, run.accuracy)) for run in row.runs))


def _cost_notes(table: Table) -> Iterator[str]:
    if any(row.shared_device for row in table.rows):
        yield SHARED_MEANS
    if extraction := sum(run.extraction_seconds for row in table.rows for run in row.runs):
        yield f"Time leaves out {extraction:,.0f} s of extracting features, which all runs share."
    machines = grouped(table.rows, lambda row: row.hardware)
    if len(machines) > 1:
        where = "; ".join(f"{_labels(rows)} on {name}" for name, rows in machines.items())
        yield f"Costs from unlike hardware do not compare: {where}."
    for row in table.rows:
        if len(row.timed) < len(row.runs):
            yield (
                f"{row.name} ran on unlike hardware. Its costs are those of the "
                f"{counted(len(row.timed), 'seed')} on {row.hardware}."
            )


def _labels(rows: Sequence[Row]) -> str:
    return ", ".join(row.name for row in rows)
