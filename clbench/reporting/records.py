"""Tables as flat records, for DataFrames and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clbench.reporting.metrics import METRICS, SCORES
from clbench.reporting.significance import Difference
from clbench.reporting.tables import Row, Table

Record = dict[str, Any]


def leaderboard(tables: Sequence[Table]) -> Iterator[Record]:
    has_baseline = any(table.baseline for table in tables)
    for table in tables:
        tests = {metric.key: table.differences(metric) for metric in SCORES}
        for row in table.rows:
            record = _names(table, row) | {"seeds": len(row.runs)}
            for key, metric in METRICS.items():
                record[f"{key}_mean"], record[f"{key}_std"] = row.summary(metric)
            if has_baseline:
                record["baseline"] = table.baseline and table.baseline.label
                for key, by_row in tests.items():
                    record |= {f"{key}_{k}": v for k, v in _tested(by_row.get(row)).items()}
            yield record | {
                "reference": row.first.traits.reference,
                "hardware": row.hardware,
                "timed_seeds": len(row.timed),
                "shared_device": row.shared_device,
                "group": row.first.group,
            }


def runs(tables: Iterable[Table]) -> Iterator[Record]:
    for table in tables:
        for row in table.rows:
            names, group = _names(table, row), row.first.group
            for run in row.runs:
                where = {"hardware": run.hardware, "shared_device": run.shared_device}
                yield names | {"seed": run.seed} | row.measured[run.seed] | where | {"group": group}


def differences(tables: Iterable[Table]) -> Iterator[Record]:
    for table in tables:
        for metric in SCORES:
            for row, difference in table.differences(metric).items():
                against = {"baseline": table.baseline and table.baseline.label}
                yield _names(table, row) | against | {"metric": metric.key} | _tested(difference)


def _tested(test: Difference | None) -> Record:
    columns = "pairs", "difference", "low", "high", "p_holm", "verdict"
    if test is None:
        return dict.fromkeys(columns)
    values = test.seeds, test.mean, test.low, test.high, test.p, test.verdict
    return dict(zip(columns, values, strict=True))


def _names(table: Table, row: Row) -> Record:
    run = row.first
    return {
        "dataset": run.dataset,
        "scenario": run.scenario,
        "protocol": run.protocol,
        "backbone": run.backbone,
        "method": run.method,
        "variant": ", ".join(filter(None, (row.variant, table.departures, table.variant))),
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


def _field(key: str, value: object) -> object:
    if isinstance(value, float):
        return format(value, ".4g" if key.endswith("p_holm") else "z.4f")
    if isinstance(value, str):
        line = " ".join(value.split())
        return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line  # never a formula
    return value
