"""Tables as flat records, for DataFrames and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clbench.core.identity import spelled
from clbench.core.results import RunResult
from clbench.reporting.metrics import METRICS, SCORES
from clbench.reporting.significance import Difference
from clbench.reporting.tables import Row, Table

Record = dict[str, Any]

_NAMES = (
    "dataset",
    "scenario",
    "protocol",
    "backbone",
    "method",
    "variant",
    "tasks",
    "chosen_task",
)
LEADERBOARD_COLUMNS = {
    *(*_NAMES, "seeds", "reference", "hardware", "timed_seeds", "shared_device", "group"),
    *(f"{key}_{part}" for key in METRICS for part in ("mean", "std")),
}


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


def matrices(tables: Iterable[Table]) -> Iterator[Record]:
    for names, run in _each_run(tables):
        masked = run.masked_accuracy
        for after, line in enumerate(run.accuracy):
            for task, accuracy in enumerate(line):
                yield names | {
                    "after_task": after,
                    "task": task,
                    "accuracy": accuracy,
                    "validation_accuracy": run.validation_accuracy[after][task],
                    "masked_accuracy": masked[after][task] if masked else None,
                }


def curves(tables: Iterable[Table]) -> Iterator[Record]:
    for names, run in _each_run(tables):
        for call, curve in enumerate(run.curves):
            series = curve.model_dump(include={"loss", "validation_loss", "validation_accuracy"})
            series |= {f"loss.{name}": values for name, values in curve.terms.items()}
            for index in range(len(curve.loss)):
                place = {"task": curve.task, "call": call, "label": curve.label, "epoch": index + 1}
                values = {name: each[index] if each else None for name, each in series.items()}
                yield names | place | {"kept": index + 1 == curve.kept_epoch} | values


def events(tables: Iterable[Table]) -> Iterator[Record]:
    for names, run in _each_run(tables):
        for event in run.events:
            yield names | {f"event.{key}" if key in names else key: v for key, v in event.items()}


def _each_run(tables: Iterable[Table]) -> Iterator[tuple[Record, RunResult]]:
    for table in tables:
        for row in table.rows:
            names = _names(table, row) | {"group": row.first.group}
            yield from ((names | {"seed": run.seed}, run) for run in row.runs)


def differences(tables: Iterable[Table]) -> Iterator[Record]:
    for table in tables:
        for metric in SCORES:
            for row, difference in table.differences(metric).items():
                against = {"baseline": table.baseline and table.baseline.label}
                test = {"metric": metric.key} | _tested(difference)
                yield _names(table, row) | against | test | {"group": row.first.group}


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
        "chosen_task": chosen if isinstance(chosen := row.chosen_task, int) else spelled(chosen),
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
