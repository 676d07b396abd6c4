"""Runs gathered into rows, which differ only in the seed, and boards, whose rows pair by seed."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, TypeVar

from clbench.errors import UsageError
from clbench.phrases import assignments, counted, labelled
from clbench.reporting.measures import COSTS, MEASURES, Measure, measure_run
from clbench.reporting.significance import MIN_SEEDS, Difference, Summary, compare, summarise
from clbench.spec import RunResult, RunSpec

# The method that trains a new network for each task, over which forward transfer is measured.
TRAINED_ALONE = "independent"
_BENCHMARK_KEYS = ("data.", "backbone.")

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass(eq=False)
class Row:
    """Runs that differ in nothing but the seed."""

    runs: list[RunResult]
    chosen_task: int
    variant: str = ""  # what sets it apart from rows like it
    alone: "Row | None" = None
    conflicts: list[RunResult] = field(default_factory=list)  # copies with other scores, left out

    @property
    def first(self) -> RunResult:
        return self.runs[0]

    @property
    def label(self) -> str:
        return labelled(self.first.method, self.variant)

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

    def is_inflated(self, measure: Measure) -> bool:
        return measure.unit == "s" and self.shared_device

    @cached_property
    def measured(self) -> dict[int, dict[str, float | None]]:
        """Every measure of every run, by seed."""
        alone = {run.seed: run for run in self.alone.runs} if self.alone else {}
        return {r.seed: measure_run(r, self.chosen_task, alone.get(r.seed)) for r in self.runs}

    def values(self, measure: Measure) -> dict[int, float]:
        runs = self.runs if measure.unit == "%" else self.timed
        found = ((run.seed, self.measured[run.seed][measure.key]) for run in runs)
        return {seed: value for seed, value in found if value is not None}

    def summary(self, measure: Measure) -> Summary:
        return summarise(self.values(measure).values())


@dataclass(eq=False)
class Board:
    """Rows that share data, backbone and protocol, best first."""

    rows: list[Row]
    chosen_task: int
    variant: str
    baseline: Row | None
    departures: str = ""  # from the protocol, which all its rows share

    @property
    def first(self) -> RunResult:
        return self.rows[0].first

    @property
    def name(self) -> str:
        return labelled(self.first.dataset, self.variant)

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
        return (
            f"{self.name}: {protocol}, {run.backbone}, {counted(run.tasks, 'task')}, "
            f"chosen task {self.chosen_task}, {self.seeds}"
        )

    def has(self, measure: Measure) -> bool:
        return any(row.values(measure) for row in self.rows)

    def leaders(self, measure: Measure) -> set[Row]:
        """The best row and those that cannot be told from it. Empty if nothing can be tested."""
        if measure in COSTS:
            return set()
        ranked = {
            row: values
            for row, values in self._comparable(measure, self.chosen_task).items()
            if len(values) >= MIN_SEEDS and not row.first.traits.reference
        }
        if not ranked:
            return set()
        pick = min if measure.lower_is_better else max
        best = pick(ranked, key=lambda row: fmean(ranked[row].values()))
        tests = _against(best, ranked)
        tested = {row: test for row, test in tests.items() if test.seeds >= MIN_SEEDS}
        return {best, *(row for row in tested if not tested[row].significant)} if tested else set()

    def differences(self, measure: Measure) -> dict[Row, Difference]:
        """Each row less the baseline."""
        if self.baseline is None or measure in COSTS or not self.baseline.values(measure):
            return {}
        return _against(self.baseline, self._comparable(measure, self.baseline.chosen_task))

    def _comparable(self, measure: Measure, chosen_task: int) -> dict[Row, dict[int, float]]:
        rows = (r for r in self.rows if not measure.of_chosen_task or r.chosen_task == chosen_task)
        return {row: values for row in rows if (values := row.values(measure))}


def _against(baseline: Row, values: Mapping[Row, dict[int, float]]) -> dict[Row, Difference]:
    others = [row for row in values if row is not baseline]
    return dict(zip(others, compare([values[r] for r in others], values[baseline]), strict=True))


def make_boards(
    results: Iterable[RunResult],
    chosen_task: int,
    baseline: str | None = None,
    methods: Collection[str] = (),
) -> list[Board]:
    """Arrange distinct `results`. If any `methods` are named, only they get rows."""
    rows = [
        Row(runs, chosen_task if runs[0].chosen_task is None else runs[0].chosen_task)
        for runs in grouped(sorted(results, key=lambda run: run.seed), lambda r: r.group).values()
    ]
    boards = []
    for _, alike in sorted(grouped(rows, lambda row: _ground(row.first)).items()):
        alike.sort(key=lambda row: row.first.group)
        departures = _name_variants(alike, chosen_task)
        alone = _find(alike, TRAINED_ALONE, chosen_task)
        for row in alike:
            row.alone = None if row is alone else alone
        base = _find(alike, baseline, chosen_task)
        shown = [row for row in alike if not methods or row.first.method in methods or row is base]
        if not methods or any(row.first.method in methods for row in shown):
            boards.append(Board(sorted(shown, key=_standing), chosen_task, "", base, departures))
    if baseline and rows and not any(board.baseline for board in boards):
        labels = [row.label for board in boards for row in board.rows]
        raise UsageError(f"no run pairs with {baseline!r}. The rows: {', '.join(labels)}.")
    for same_dataset in grouped(boards, lambda board: board.first.dataset).values():
        copies = _differing([_copy_of_data(board.first) for board in same_dataset])
        weights = _differing([_weights(board.first) for board in same_dataset])
        for board, copy, own in zip(same_dataset, copies, weights, strict=True):
            run = board.first
            changed = {k: v for k, v in _departures(run).items() if k.startswith(_BENCHMARK_KEYS)}
            loaded = own if run.weights_digest else {}
            board.variant = assignments(_benchmark_overrides(run) | changed | copy | loaded)
    return boards


def _standing(row: Row) -> tuple[bool, float, str]:
    return row.first.traits.reference, -(row.summary(MEASURES["acc"]).mean or 0), row.label


def _find(rows: Sequence[Row], name: str | None, chosen_task: int) -> Row | None:
    """The row with this label, or of this method. Scores play no part in choosing among several."""
    found = [row for row in rows if name in (row.label, row.first.method)]
    return min(
        found,
        key=lambda row: (row.label != name, row.chosen_task != chosen_task, -len(row.runs)),
        default=None,
    )


def _ground(run: RunResult) -> tuple[Any, ...]:
    """What two methods must share to pair by seed."""
    content = [run.fingerprint, run.dataset_version, run.weights_digest]
    data = json.dumps([_benchmark_overrides(run), *content])
    return run.dataset, run.protocol, run.backbone, run.tasks, data


def _benchmark_overrides(run: RunResult) -> dict[str, Any]:
    return {k: run.overrides[k] for k in sorted(run.overrides) if k.startswith(_BENCHMARK_KEYS)}


def _copy_of_data(run: RunSpec) -> dict[str, Any]:
    return {"fingerprint": (run.fingerprint or "")[:8], "dataset_version": run.dataset_version}


def _weights(run: RunSpec) -> dict[str, Any]:
    return {"weights": run.weights_digest and run.weights_digest[:8]}


def _departures(run: RunResult) -> dict[str, Any]:
    changed = {key: run.settings[key] for key in run.departures or ()}
    return changed if run.precision == "fp32" else changed | {"precision": run.precision}


def _name_variants(rows: Sequence[Row], chosen_task: int) -> str:
    """Label each row by what sets it apart. Returns the departures that all of them share."""
    departures = {
        row: {k: v for k, v in _departures(row.first).items() if not k.startswith(_BENCHMARK_KEYS)}
        for row in rows
    }
    shared = {
        key: value
        for key, value in departures[rows[0]].items()
        if all((key, value) in own.items() for own in departures.values())
    }
    numerics = [row.first.model_dump(include={"precision", "numerics_version"}) for row in rows]
    across_methods = dict(zip(rows, _differing(numerics), strict=True))
    for siblings in grouped(rows, lambda row: row.first.method).values():
        differences = _differing([_choices(row.first) for row in siblings])
        for row, own in zip(siblings, differences, strict=True):
            named = {key: value for key, value in departures[row].items() if key not in shared}
            named |= {key: row.first.settings.get(key, value) for key, value in own.items()}
            if row.chosen_task != chosen_task:
                named["chosen_task"] = row.chosen_task
            row.variant = assignments(named | across_methods[row])
    return assignments(shared)


def variants_by_group(specs: Iterable[RunSpec]) -> dict[str, str]:
    """Outside any board, what sets each group apart from those of its method and benchmark."""
    variants = {}
    distinct = {spec.group: spec for spec in specs}.values()
    fields = {"backbone", "tasks", "chosen_task", "precision", "numerics_version"}
    for alike in grouped(distinct, lambda s: (s.method, s.dataset, s.protocol)).values():
        tables = [
            _choices(s) | _copy_of_data(s) | _weights(s) | s.model_dump(include=fields)
            for s in alike
        ]
        for spec, own in zip(alike, _differing(tables), strict=True):
            variants[spec.group] = assignments(own)
    return variants


def _choices(run: RunSpec) -> dict[str, Any]:
    source = run.source_hash and run.source_hash[:8]
    return run.overrides | {"device": run.device, "version": run.method_version, "source": source}


def _differing(tables: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each table, cut to the keys on which the tables disagree."""
    keys = sorted({key for table in tables for key in table})
    varied = [key for key in keys if len({repr(t.get(key, "default")) for t in tables}) > 1]
    return [{key: table.get(key, "default") for key in varied} for table in tables]
