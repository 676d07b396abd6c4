"""Our results beside the published ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from clbench.phrases import counted, labelled
from clbench.reporting import Report
from clbench.reporting.boards import Row, grouped, variants_by_group
from clbench.reporting.measures import Measure, select
from clbench.reporting.records import Record
from clbench.reporting.sheets import SHARED_MEANS, Cell, Sheet, row_cell, spread
from clbench.reporting.significance import Summary
from clbench.reproduction.experiments import PAPER, Arm, published
from clbench.spec import RunResult, RunSpec
from clbench.store import Unfinished

if TYPE_CHECKING:
    from pandas import DataFrame

    from clbench.reporting.figures import Plot

LARGEST = "the largest"
_NOTHING = Summary(None, None)


@dataclass(frozen=True)
class Line:
    """One of our figures and the paper's."""

    arm: Arm
    measure: Measure
    label: str
    row: Row | None  # None if it was not run
    theirs: Summary
    departures: list[str]
    largest: float | None = None  # of a cost, over all methods

    @property
    def seeds(self) -> int | None:
        return len(self.row.values(self.measure)) or None if self.row else None

    @property
    def ours(self) -> Summary:
        return self.row.summary(self.measure) if self.row else _NOTHING

    @property
    def relative(self) -> float | None:
        return (
            self.ours.mean / self.largest if self.ours.mean is not None and self.largest else None
        )

    @property
    def difference(self) -> float | None:
        if self.departures or self.ours.mean is None or self.theirs.mean is None:
            return None
        return self.ours.mean - self.theirs.mean


class Reproduction(Report):
    """A report that opens with the comparison, and whose `csv` format is that comparison."""

    def __init__(
        self,
        name: str,
        arms: Sequence[Arm],
        results: Iterable[RunResult],
        unfinished: Iterable[Unfinished],
    ) -> None:
        self._name, self._arms = name, arms
        self._experiment = PAPER.experiments[name]
        self._title = f"{self._experiment.title} of the LEAF paper, beside our runs"
        wanted = {_anywhere(spec) for arm in arms for spec in arm.specs}
        found = grouped(results, lambda run: _anywhere(run) in wanted)
        self._other_runs = found.get(False, [])
        super().__init__(
            found.get(True, []),
            [mark for mark in unfinished if _anywhere(mark.spec) in wanted],
            chosen_task=arms[0].chosen_task,
        )

    @cached_property
    def comparison(self) -> "DataFrame":
        """One row for each dataset, metric and method: ours, the published and the difference."""
        return self._frame(self._summary())

    @cached_property
    def _lines(self) -> dict[str, list[Line]]:
        """By dataset."""
        return {
            dataset: [
                line
                for measure in select(self._experiment.metrics)
                for line in self._compared(arms, measure)
            ]
            for dataset, arms in grouped(self._arms, lambda arm: arm.first.dataset).items()
        }

    def _compared(self, arms: Sequence[Arm], measure: Measure) -> Iterator[Line]:
        def line(arm: Arm, label: str, row: Row | None, unlike: list[str]) -> Line:
            theirs = published(self._name).get((arm.first.dataset, measure.key, label), _NOTHING)
            label = labelled(label, row.variant if row and label != LARGEST else "")
            return Line(arm, measure, label, row, theirs, unlike, max(costs.values(), default=None))

        rows = [(arm, row) for arm in arms for row in (*self._rows[id(arm)],) or (None,)]
        hardware = self._experiment.hardware
        costs = {r: m for _, r in rows if hardware and r and (m := r.summary(measure).mean)}
        yield from (line(arm, arm.label, row, arm.departures) for arm, row in rows)
        if hardware:
            top = max(costs, key=costs.__getitem__, default=None)
            machines = {row.hardware for row in costs}
            methods = {row.first.method for row in costs}
            reasons = {why: True for arm in arms for why in arm.departures} | {
                f"hardware other than an {hardware}": any(hardware not in m for m in machines),
                "only some of the methods": 0 < len(methods) < len(self._experiment.methods),
                "a shared device": any(row.is_inflated(measure) for row in costs),
            }
            yield line(arms[0], LARGEST, top, [why for why, holds in reasons.items() if holds])

    @cached_property
    def _rows(self) -> dict[int, list[Row]]:
        """Each arm's rows: several if it ran on two kinds of device, or copies of the data."""
        stored = grouped(self.results, _anywhere)
        rows = {}
        for arm in self._arms:
            runs = [run for spec in arm.specs for run in stored.get(_anywhere(spec), [])]
            groups = grouped(runs, lambda run: run.group)
            variants = variants_by_group(runs)
            rows[id(arm)] = [Row(groups[key], arm.chosen_task, variants[key]) for key in groups]
        return rows

    def _summary(self) -> Iterator[Record]:
        for dataset, lines in self._lines.items():
            for line in lines:
                yield {
                    "dataset": dataset,
                    "protocol": line.arm.first.protocol,
                    "backbone": line.arm.first.backbone,
                    "tasks": line.arm.first.tasks,
                    "metric": line.measure.key,
                    "method": line.label,
                    "seeds": line.seeds,
                    "ours_mean": line.ours.mean,
                    "ours_std": line.ours.std,
                    "relative": line.relative,
                    "published_mean": line.theirs.mean,
                    "published_std": line.theirs.std,
                    "difference": line.difference,
                    "not_comparable": ", ".join(line.departures),
                }

    def _usual_metrics(self, format: str) -> list[str]:
        usual = [] if format == "latex" else super()._usual_metrics(format)
        return [*self._experiment.metrics, *usual]

    def _tables(self, shown: Sequence[Measure], side_by_side: bool) -> list[Sheet]:
        return [*map(self._sheet, self._lines.values()), *super()._tables(shown, side_by_side)]

    def _sheet(self, lines: Sequence[Line]) -> Sheet:
        experiment, spec = self._experiment, lines[0].arm.first
        if len(experiment.chosen_tasks) > 1:  # the figure shows the other methods
            lines = [line for line in lines if line.arm.first.chosen_task is not None] or lines
        header = ["Metric", "Method", "Seeds", "Ours", "Relative", "Published", "Difference"]
        body = [_cells(line) for line in lines]
        if not experiment.hardware:
            del header[4]
            for cells in body:
                del cells[4]
        reasons = dict.fromkeys(reason for line in lines for reason in line.departures)
        benchmark = PAPER.benchmarks.get(spec.dataset)
        notes = [
            f"Not comparable with the paper: {', '.join(reasons)}." if reasons else "",
            *self._about_gaps(lines),
            benchmark.note if benchmark and spec.backbone == benchmark.backbone else "",
            experiment.note if benchmark else "",
            PAPER.note if benchmark else "",
            f"Published: {PAPER.citation}.",
        ]
        title = (
            f"{experiment.title} on {spec.dataset}: {spec.protocol} protocol, {spec.backbone}, "
            f"{counted(spec.tasks, 'task')}"
        )
        return Sheet(title, header, body, list(filter(None, notes)))

    def _about_gaps(self, lines: Sequence[Line]) -> Iterator[str]:
        gaps = [line.arm.first for line in lines if not line.row and line.label != LARGEST]
        if any(line.ours.mean is None for line in lines):
            yield "Ours is empty where it was not run, or a run has no such value."
        if any(line.row and line.row.is_inflated(line.measure) for line in lines):
            yield SHARED_MEANS
        missing = {(spec.method, spec.dataset) for spec in gaps}
        if near := [run for run in self._other_runs if (run.method, run.dataset) in missing]:
            kinds = sorted({f"--protocol {run.protocol} --backbone {run.backbone}" for run in near})
            yield (
                f"Not shown, since their options differ: {counted(len(near), 'stored run')} of "
                f"these methods ({'; '.join(kinds)}). Give their options to see them here."
            )

    def _plots(self) -> list[tuple[str, list["Plot"]]]:
        from clbench.reporting.figures import Pens
        from clbench.reproduction.figures import chosen_tasks, relative_costs

        plots = []
        for dataset, lines in self._lines.items():
            ran = [line for line in lines if line.row and line.label != LARGEST]
            name, pens = f"{self._name}-{dataset}", Pens(line.row for line in ran if line.row)
            if ran and len(self._experiment.chosen_tasks) > 1:
                plots.append(chosen_tasks(name, ran, pens))
            if ran and self._experiment.hardware:
                plots.append(relative_costs(name, ran, pens))
        own = [(f"{self._experiment.title}, from our runs", plots)] if plots else []
        return own + super()._plots()


def _anywhere(spec: RunSpec) -> str:
    """A run's identity on any machine, which may have no GPU and no copy of the data."""
    return spec.model_copy(
        update={"device": "cpu", "fingerprint": None, "weights_digest": None}
    ).identity


def _cells(line: Line) -> list[Cell]:
    ours, gap = row_cell(line.row, line.measure) if line.row else Cell(""), line.difference
    if gap is None:
        difference = Cell("not comparable" if line.departures and ours.text else "")
    else:
        difference = Cell("-+"[gap >= 0] + line.measure.text(abs(gap)), gap)
    return [
        Cell(line.measure.title),
        Cell(line.label),
        Cell(str(line.seeds or ""), line.seeds),
        ours,
        Cell("" if line.relative is None else f"{line.relative:.2f}", line.relative),
        spread(line.measure, line.theirs),
        difference,
    ]
