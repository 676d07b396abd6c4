"""Runs gathered into rows, which differ only in the seed, and tables, whose rows pair by seed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from statistics import fmean
from typing import Any, Literal

from clbench.core.errors import UsageError
from clbench.core.identity import SHARED_SETTINGS, Chosen, chosen_tasks, differing, grouped, spelled
from clbench.core.results import RunResult
from clbench.core.text import assignments, counted, labelled
from clbench.reporting.metrics import COSTS, METRICS, Metric, measure_run
from clbench.reporting.naming import Naming
from clbench.reporting.significance import MIN_SEEDS, Difference, Summary, compare, summarise

Rank = Literal["best", "tied"]  # the second cannot be told from the first


@dataclass(eq=False)
class Row:
    """Runs that differ in nothing but the seed."""

    runs: list[RunResult]
    chosen_task: Chosen  # that it is scored on
    variant: str = ""  # what sets it apart from rows like it
    alone: "Row | None" = None
    conflicts: list[RunResult] = field(default_factory=list)  # copies with other scores, left out
    naming: Naming = field(default_factory=Naming)
    varied: dict[str, Any] = field(default_factory=dict)  # among its method's rows

    @property
    def first(self) -> RunResult:
        return self.runs[0]

    @property
    def label(self) -> str:
        return labelled(self.first.method, self.variant)

    @property
    def name(self) -> str:
        """Its label, as the report shows it."""
        return self.naming.row(self.first.method, self.variant)

    @cached_property
    def timed(self) -> list[RunResult]:
        """The runs on the row's commonest hardware. Costs come from these alone."""
        return max(grouped(self.runs, lambda run: run.hardware).values(), key=len)

    @property
    def hardware(self) -> str:
        return self.timed[0].hardware

    @property
    def shared_device(self) -> bool:
        return any(run.shared_device for run in self.timed)

    def is_inflated(self, metric: Metric) -> bool:
        return metric.unit == "s" and self.shared_device

    @cached_property
    def measured(self) -> dict[int, dict[str, float | None]]:
        """Every metric of every run, by seed."""
        alone = {run.seed: run for run in self.alone.runs} if self.alone else {}
        return {r.seed: measure_run(r, self.chosen_task, alone.get(r.seed)) for r in self.runs}

    def values(self, metric: Metric) -> dict[int, float]:
        runs = self.runs if metric.unit == "%" else self.timed
        found = ((run.seed, self.measured[run.seed][metric.key]) for run in runs)
        return {seed: value for seed, value in found if value is not None}

    def summary(self, metric: Metric) -> Summary:
        return summarise(self.values(metric).values())


@dataclass(eq=False)
class Table:
    """Rows that share data, backbone and protocol. The best method comes first."""

    rows: list[Row]
    chosen_task: Chosen
    baseline: Row | None
    departures: str  # from the protocol, which all its rows share
    variant: str = ""  # its settings, and what else sets it apart from tables of its dataset
    has_namesake: bool = False  # another table has its benchmark and protocol

    @property
    def first(self) -> RunResult:
        return self.rows[0].first

    @property
    def benchmark(self) -> str:
        return self.rows[0].naming.benchmark(self.first)

    @property
    def label(self) -> str:
        """For a file's name or a LaTeX label."""
        variant = self.variant if self.has_namesake else ""
        return f"{labelled(self.first.benchmark, variant)}-{self.first.protocol}"

    @property
    def runs(self) -> int:
        return sum(len(row.runs) for row in self.rows)

    @property
    def seeds(self) -> str:
        counts = sorted({len(row.runs) for row in self.rows})
        return f"{counts[0]} to {counts[-1]} seeds" if counts[1:] else counted(counts[0], "seed")

    @property
    def title(self) -> str:
        run = self.first
        protocol = f"{run.protocol} protocol"
        if self.departures:
            protocol += f" except {self.departures}"
        parts = [protocol, run.backbone, counted(run.tasks, "task"), self._chosen, self.seeds]
        return f"{labelled(self.benchmark, self.variant)}: {', '.join(filter(None, parts))}"

    @property
    def _chosen(self) -> str:
        if any(row.chosen_task != self.chosen_task for row in self.rows):
            return f"chosen task {spelled(self.chosen_task)} unless a row names its own"
        if len(chosen_tasks(self.chosen_task)) > 1:
            return f"mean of chosen tasks {spelled(self.chosen_task)}"
        is_relevant = self.first.scenario == "task" or self.chosen_task
        return f"chosen task {self.chosen_task}" if is_relevant else ""

    def has(self, metric: Metric) -> bool:
        return any(row.values(metric) for row in self.rows)

    def leaders(self, metric: Metric) -> dict[Row, Rank]:
        """The best row and those that cannot be told from it. Empty if nothing can be tested."""
        if metric in COSTS:
            return {}
        ranked = {
            row: values
            for row, values in self._comparable(metric, self.chosen_task).items()
            if len(values) >= MIN_SEEDS and not row.first.traits.reference
        }
        if not ranked:
            return {}
        pick = min if metric.lower_is_better else max
        best = pick(ranked, key=lambda row: fmean(ranked[row].values()))
        tests = _against(best, ranked)
        tested = {row: test for row, test in tests.items() if test.seeds >= MIN_SEEDS}
        leaders = [best, *(row for row in tested if not tested[row].significant)] if tested else []
        shown = {row: metric.text(fmean(ranked[row].values())) for row in leaders}
        return {row: "best" if shown[row] == shown[best] else "tied" for row in leaders}

    def differences(self, metric: Metric) -> dict[Row, Difference]:
        """Each row less the baseline."""
        if self.baseline is None or metric in COSTS or not self.baseline.values(metric):
            return {}
        return _against(self.baseline, self._comparable(metric, self.baseline.chosen_task))

    def _comparable(self, metric: Metric, chosen_task: Chosen) -> dict[Row, dict[int, float]]:
        rows = (r for r in self.rows if not metric.of_chosen_task or r.chosen_task == chosen_task)
        return {row: values for row in rows if (values := row.values(metric))}


def _against(baseline: Row, values: Mapping[Row, dict[int, float]]) -> dict[Row, Difference]:
    others = [row for row in values if row is not baseline]
    return dict(zip(others, compare([values[r] for r in others], values[baseline]), strict=True))


def make_tables(
    results: Iterable[RunResult],
    chosen_task: Chosen,
    baseline: str | None = None,
    methods: Collection[str] = (),
    *,
    rescore: bool = False,
    naming: Naming | None = None,
) -> list[Table]:
    """Arrange `results`, each run once. If any `methods` or groups are named, only they get rows.

    A row that was trained for a chosen task is scored on that one, unless `rescore` is set.
    """
    groups = grouped(sorted(results, key=lambda run: run.seed), lambda run: run.group)
    rows = [_row(groups[group], naming or Naming()) for group in sorted(groups)]
    for row in rows:
        trained_for = row.first.chosen_task
        row.chosen_task = chosen_task if rescore or trained_for is None else trained_for
    tables = []
    for _, alike in sorted(grouped(rows, lambda row: row.first.table).items()):
        departures = _label_rows(alike, chosen_task)
        alone = _first([row for row in alike if row.first.traits.independent], chosen_task)
        for row in alike:
            row.alone = None if row is alone else alone
        named = [row for row in alike if row.label == baseline]
        base = _first(named or [row for row in alike if row.first.method == baseline], chosen_task)
        shown = [r for r in alike if not methods or {r.first.method, r.first.group} & {*methods}]
        if shown:
            shown = _in_order({*shown, base or shown[0]})
            scored_on = {row.chosen_task for row in shown}
            common = scored_on.pop() if len(scored_on) == 1 else chosen_task
            tables.append(Table(shown, common, base, departures))
    if baseline and rows and not any(table.baseline for table in tables):
        labels = [row.label for table in tables for row in table.rows]
        raise UsageError(f"no run pairs with {baseline!r}. The rows: {', '.join(labels)}.")
    for alike_tables in grouped(tables, lambda table: table.first.benchmark).values():
        details = differing([table.first.details("table") for table in alike_tables])
        for table, own in zip(alike_tables, details, strict=True):
            run = table.first
            table.has_namesake = [t.first.protocol for t in alike_tables].count(run.protocol) > 1
            changed = {k: v for k, v in _departures(run).items() if k.startswith(SHARED_SETTINGS)}
            known = {key: value for key, value in own.items() if value not in (None, "default")}
            table.variant = assignments(known | run.settings_at("table") | changed)
    return tables


def _row(stored: list[RunResult], naming: Naming) -> Row:
    copies = grouped(stored, lambda run: run.seed)
    runs = {seed: min(each, key=_precedence) for seed, each in copies.items()}
    conflicts = [run for run in stored if run.accuracy != runs[run.seed].accuracy]
    return Row([*runs.values()], 0, conflicts=conflicts, naming=naming)


def _precedence(run: RunResult) -> tuple[object, ...]:
    """Which copy of a run counts. Neither the folders' order nor the size of a score decides."""
    scores = sha256(repr(run.accuracy).encode()).digest()
    return run.shared_device, run.hardware, run.train_seconds, scores


def _in_order(rows: Collection[Row]) -> list[Row]:
    """Each method at the place of its best row, and its rows by the options that they vary."""
    by_method = grouped(sorted(rows, key=_standing), lambda row: row.first.method)
    return [row for siblings in by_method.values() for row in sorted(siblings, key=_by_options)]


def _by_options(row: Row) -> list[tuple[bool, float, str]]:
    values = [*row.varied.values(), *chosen_tasks(row.first.chosen_task or 0)]
    return [(False, v, "") if isinstance(v, int | float) else (True, 0, str(v)) for v in values]


def _standing(row: Row) -> tuple[bool, float, str]:
    return row.first.traits.reference, -(row.summary(METRICS["acc"]).mean or 0), row.label


def _first(rows: Sequence[Row], chosen_task: Chosen) -> Row | None:
    """Of several rows that could serve, the fullest. Scores play no part."""

    def unsuited(row: Row) -> tuple[bool, int]:
        return row.first.chosen_task not in (None, chosen_task), -len(row.runs)

    return min(rows, key=unsuited, default=None)


def _departures(run: RunResult) -> dict[str, Any]:
    changed = {key: run.settings[key] for key in run.departures or ()}
    return changed if run.precision == "fp32" else changed | {"precision": run.precision}


def _label_rows(rows: Sequence[Row], chosen_task: Chosen) -> str:
    """Label each row by what sets it apart. Returns the departures that all of them share."""
    departures = {
        row: {k: v for k, v in _departures(row.first).items() if not k.startswith(SHARED_SETTINGS)}
        for row in rows
    }
    shared = {
        key: value
        for key, value in departures[rows[0]].items()
        if all((key, value) in own.items() for own in departures.values())
    }
    for siblings in grouped(rows, lambda row: row.first.method).values():
        details = differing([row.first.details("row") for row in siblings])
        for row, own in zip(siblings, details, strict=True):
            named = {key: value for key, value in departures[row].items() if key not in shared}
            row.varied = {key: row.first.settings.get(key, value) for key, value in own.items()}
            named |= row.varied
            if (trained_for := row.first.chosen_task) is not None and trained_for != chosen_task:
                named["chosen_task"] = spelled(trained_for)
            row.variant = assignments(named)
    return assignments(shared)
