"""Boards as flat records, for DataFrames and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clbench.reporting.boards import Board, Row
from clbench.reporting.measures import MEASURES, SCORES
from clbench.reporting.significance import Difference

Record = dict[str, Any]
_COLUMNS = (
    *("dataset", "protocol", "backbone", "method", "variant", "tasks", "chosen_task", "seeds"),
    *("reference", "hardware", "timed_seeds", "shared_device", "group"),
)


def leaderboard(boards: Sequence[Board]) -> Iterator[Record]:
    has_baseline = any(board.baseline for board in boards)
    for board in boards:
        tests = {measure.key: board.differences(measure) for measure in SCORES}
        for row in board.rows:
            record = _names(board, row) | {"seeds": len(row.runs)}
            for key, measure in MEASURES.items():
                record[f"{key}_mean"], record[f"{key}_std"] = row.summary(measure)
            if has_baseline:
                record["baseline"] = board.baseline and board.baseline.label
                for key, by_row in tests.items():
                    record |= {f"{key}_{k}": v for k, v in _tested(by_row.get(row)).items()}
            yield record | {
                "reference": row.first.traits.reference,
                "hardware": row.hardware,
                "timed_seeds": len(row.timed),
                "shared_device": row.shared_device,
                "group": row.first.group,
            }


def runs(boards: Iterable[Board]) -> Iterator[Record]:
    for board in boards:
        for row in board.rows:
            names, group = _names(board, row), row.first.group
            for run in row.runs:
                where = {"hardware": run.hardware, "shared_device": run.shared_device}
                yield names | {"seed": run.seed} | row.measured[run.seed] | where | {"group": group}


def differences(boards: Iterable[Board]) -> Iterator[Record]:
    for board in boards:
        for measure in SCORES:
            for row, difference in board.differences(measure).items():
                against = {"baseline": board.baseline and board.baseline.label}
                yield _names(board, row) | against | {"metric": measure.key} | _tested(difference)


def _tested(test: Difference | None) -> Record:
    columns = "pairs", "difference", "low", "high", "p_holm", "verdict"
    if test is None:
        return dict.fromkeys(columns)
    values = test.seeds, test.mean, test.low, test.high, test.p, test.verdict
    return dict(zip(columns, values, strict=True))


def _names(board: Board, row: Row) -> Record:
    run = row.first
    return {
        "dataset": run.dataset,
        "protocol": run.protocol,
        "backbone": run.backbone,
        "method": run.method,
        "variant": ", ".join(filter(None, (row.variant, board.departures, board.variant))),
        "tasks": run.tasks,
        "chosen_task": row.chosen_task,
    }


def to_csv(records: Iterable[Record]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number, record in enumerate(records):
        if number == 0:
            writer.writerow(record)
        writer.writerow(_field(key, value) for key, value in record.items())
    return text.getvalue()


def is_leaderboard(text: str) -> bool:
    """Whether `text` has no column or line but those that a run writes, so that it is derived."""
    try:
        header, *lines = [*csv.reader(text.splitlines())] or [["group"]]
    except csv.Error:
        return False
    known = {*_COLUMNS, *(f"{key}_{figure}" for key in MEASURES for figure in ("mean", "std"))}
    groups = [line[-1] if len(line) == len(header) else "" for line in lines]
    is_ours = header[-1:] == ["group"] and known.issuperset(header)
    return is_ours and all(re.fullmatch("[0-9a-f]{16}", group) for group in groups)


def _field(key: str, value: object) -> object:
    if isinstance(value, float):
        return format(value, ".4g" if key.endswith("p_holm") else "z.4f")
    if isinstance(value, str):
        line = " ".join(value.split())
        return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line  # never a formula
    return value
