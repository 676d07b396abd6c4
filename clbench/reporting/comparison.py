"""Our results beside a paper's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from clbench.core.identity import RunSpec, grouped, variants_by_group
from clbench.core.results import RunResult
from clbench.core.text import counted, labelled
from clbench.reporting.grids import Cell, Grid, row_cell, spread
from clbench.reporting.metrics import Metric
from clbench.reporting.notes import SHARED_MEANS
from clbench.reporting.records import Record
from clbench.reporting.report import Report
from clbench.reporting.significance import Summary
from clbench.reporting.tables import Row
from clbench.storage.runs import Unfinished

if TYPE_CHECKING:
    from pandas import DataFrame

    from clbench.planning.papers import Paper
    from clbench.reporting.figures import Plot

LARGEST = "the largest"
_LEAST_TOLERANCE = 1.5  # points
_NOTHING = Summary(None, None)


@dataclass(frozen=True)
class Target:
    """A cell of the paper, the runs that stand for it and, once they are found, their row."""

    experiment: str
    label: str
    metric: Metric
    chosen_task: int
    specs: list[RunSpec]
    published: Summary
    rivals: int  # the methods of its cell, the largest of whose costs the paper gives
    departures: list[str]  # why it cannot be compared with the paper
    note: str
    row: Row | None = None
    largest: float | None = None  # of our rivals' figures

    @property
    def seeds(self) -> int | None:
        return len(self.row.values(self.metric)) or None if self.row else None

    @property
    def ours(self) -> Summary:
        return self.row.summary(self.metric) if self.row else _NOTHING

    @property
    def relative(self) -> float | None:
        mean = self.ours.mean
        return mean / self.largest if mean is not None and self.largest else None

    @property
    def difference(self) -> float | None:
        if self.departures or self.ours.mean is None or self.published.mean is None:
            return None
        return self.ours.mean - self.published.mean

    @property
    def is_close(self) -> bool | None:
        if self.difference is None or self.metric.unit != "%":
            return None
        return abs(self.difference) <= max(_LEAST_TOLERANCE, 2 * (self.published.std or 0))


class Reproduction(Report):
    """A report that opens with the comparison, and whose `csv` format is that comparison."""

    def __init__(
        self,
        paper: "Paper",
        targets: Sequence[Target],
        results: Iterable[RunResult],
        unfinished: Iterable[Unfinished],
    ) -> None:
        self._paper, self._targets = paper, targets
        self._title = f"{paper.title}, beside our runs"
        wanted = {spec.identity_anywhere for target in targets for spec in target.specs}
        found = grouped(results, lambda run: run.identity_anywhere in wanted)
        self._other_runs = found.get(False, [])
        super().__init__(
            found.get(True, []),
            [mark for mark in unfinished if mark.spec.identity_anywhere in wanted],
            chosen_task=targets[0].chosen_task,
        )

    @cached_property
    def comparison(self) -> "DataFrame":
        """One row for each dataset, metric and method: ours, the published and the difference."""
        return self._frame(self._summary())

    @cached_property
    def _lines(self) -> list[list[Target]]:
        """The targets with their rows, a list for each experiment and dataset."""
        stored = grouped(self.results, lambda run: run.identity_anywhere)
        lines = [line for target in self._targets for line in _with_rows(target, stored)]
        return [
            [
                line
                for of_metric in grouped(alike, lambda line: line.metric).values()
                for line in self._with_largest(of_metric)
            ]
            for alike in grouped(lines, lambda t: (t.experiment, t.specs[0].benchmark)).values()
        ]

    def _with_largest(self, lines: list[Target]) -> list[Target]:
        """Costs are relative to the largest, which alone is set beside the paper's."""
        hardware = self._paper.experiments[lines[0].experiment].hardware
        if not hardware:
            return lines
        ran = [line for line in lines if line.row and line.ours.mean is not None]
        rows = [line.row for line in ran if line.row]
        reasons = {why: True for line in lines for why in line.departures} | {
            f"hardware other than an {hardware}": any(hardware not in r.hardware for r in rows),
            "only some of the methods": 0 < len({r.first.method for r in rows}) < lines[0].rivals,
            "a shared device": any(row.is_inflated(lines[0].metric) for row in rows),
        }
        top = max(ran, key=lambda line: line.ours.mean or 0, default=lines[0])
        unlike = [why for why, holds in reasons.items() if holds]
        return [
            *(replace(line, published=_NOTHING, largest=top.ours.mean) for line in lines),
            replace(top, label=LARGEST, departures=unlike, largest=top.ours.mean),
        ]

    def _summary(self) -> Iterator[Record]:
        for line in (line for lines in self._lines for line in lines):
            spec = line.specs[0]
            yield {
                "dataset": spec.dataset,
                "scenario": spec.scenario,
                "protocol": spec.protocol,
                "backbone": spec.backbone,
                "tasks": spec.tasks,
                "metric": line.metric.key,
                "method": line.label,
                "seeds": line.seeds,
                "ours_mean": line.ours.mean,
                "ours_std": line.ours.std,
                "relative": line.relative,
                "published_mean": line.published.mean,
                "published_std": line.published.std,
                "difference": line.difference,
                "close": line.is_close,
                "not_comparable": ", ".join(line.departures),
                "experiment": line.experiment,
            }

    def _usual_metrics(self, format: str, scenario: str) -> list[str]:
        usual = [] if format == "latex" else super()._usual_metrics(format, scenario)
        return [*(target.metric.key for target in self._targets), *usual]

    def _grids(self, shown: Mapping[str, list[Metric]], side_by_side: bool) -> list[Grid]:
        return [*map(self._grid, self._lines), *super()._grids(shown, side_by_side)]

    def _grid(self, lines: Sequence[Target]) -> Grid:
        paper, spec = self._paper, lines[0].specs[0]
        experiment, dataset = (
            paper.experiments[lines[0].experiment],
            paper.datasets.get(spec.dataset),
        )
        if _has_several_chosen_tasks(lines):  # the figure shows the other methods
            lines = [line for line in lines if line.specs[0].chosen_task is not None] or lines
        columns = [_cells(line) for line in lines]
        header = [name for name in columns[0] if name != "Relative" or lines[-1].label == LARGEST]
        reasons = dict.fromkeys(reason for line in lines for reason in line.departures)
        notes = [f"Not comparable with the paper: {', '.join(reasons)}."] if reasons else []
        if verdicts := [line.is_close for line in lines if line.is_close is not None]:
            notes.append(
                f"Close: {sum(verdicts)} of {len(verdicts)} lie within the larger of"
                f" {_LEAST_TOLERANCE} points and two published deviations."
            )
        else:
            header.remove("Close")
        notes += self._about_gaps(lines)
        if dataset and dataset.options.get("backbone", spec.backbone) == spec.backbone:
            notes.append(dataset.note)
        if any(line.published.mean is not None for line in lines):
            notes += [*(line.note for line in lines), experiment.note, paper.note]
        notes.append(f"Published: {paper.citation}.")
        title = (
            f"{experiment.title} on {spec.benchmark}: {spec.protocol} protocol, {spec.backbone}, "
            f"{counted(spec.tasks, 'task')}"
        )
        body = [[cells[name] for name in header] for cells in columns]
        return Grid(title, header, body, [note for note in dict.fromkeys(notes) if note])

    def _about_gaps(self, lines: Sequence[Target]) -> Iterator[str]:
        if any(line.ours.mean is None for line in lines):
            yield "Ours is empty where it was not run, or a run has no such value."
        if any(line.row and line.row.is_inflated(line.metric) for line in lines):
            yield SHARED_MEANS
        missing = {(line.specs[0].method, line.specs[0].dataset) for line in lines if not line.row}
        if near := [run for run in self._other_runs if (run.method, run.dataset) in missing]:
            kinds = sorted({f"--protocol {run.protocol} --backbone {run.backbone}" for run in near})
            yield (
                f"Not shown, since their options differ: {counted(len(near), 'stored run')} of "
                f"these methods ({'; '.join(kinds)}). Give their options to see them here."
            )

    def _plots(self) -> list[tuple[str, list["Plot"]]]:
        from clbench.reporting.comparison_figures import chosen_tasks, relative_costs
        from clbench.reporting.figures import Styles

        plots = []
        for lines in self._lines:
            ran = [line for line in lines if line.row and line.label != LARGEST]
            name = f"{lines[0].experiment}-{lines[0].specs[0].dataset}"
            styles = Styles(line.row for line in ran if line.row)
            if ran and _has_several_chosen_tasks(lines):
                plots.append(chosen_tasks(name, ran, styles))
            if any(line.largest for line in ran):
                plots.append(relative_costs(name, ran, styles))
        own = [("The paper's figures, from our runs", plots)] if plots else []
        return own + super()._plots()


def _with_rows(target: Target, stored: dict[str, list[RunResult]]) -> list[Target]:
    """Several, if it ran on two kinds of device or on two copies of the data."""
    runs = [run for spec in target.specs for run in stored.get(spec.identity_anywhere, [])]
    variants = variants_by_group(runs)
    rows = [
        Row(alike, target.chosen_task, variants[group])
        for group, alike in grouped(runs, lambda run: run.group).items()
    ]
    lines = [replace(target, row=row, label=labelled(target.label, row.variant)) for row in rows]
    return lines or [target]


def _has_several_chosen_tasks(lines: Sequence[Target]) -> bool:
    return any("chosen_task=" in line.label for line in lines)


def _cells(line: Target) -> dict[str, Cell]:
    ours, gap = row_cell(line.row, line.metric) if line.row else Cell(""), line.difference
    if gap is None:
        difference = Cell("not comparable" if line.departures and ours.text else "")
    else:
        difference = Cell(("-" if gap < 0 else "+") + line.metric.text(abs(gap)), gap)
    return {
        "Metric": Cell(line.metric.title),
        "Method": Cell(line.label),
        "Seeds": Cell(str(line.seeds or ""), line.seeds),
        "Ours": ours,
        "Relative": Cell("" if line.relative is None else f"{line.relative:.2f}", line.relative),
        "Published": spread(line.metric, line.published),
        "Difference": difference,
        "Close": Cell({True: "yes", False: "no", None: ""}[line.is_close]),
    }
