"""Our results beside a paper's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from clbench.core.identity import grouped, variants_by_group
from clbench.core.results import RunResult
from clbench.core.text import counted, some
from clbench.reporting.grids import Cell, Grid, row_cell, spread
from clbench.reporting.naming import Naming
from clbench.reporting.notes import SHARED_MEANS
from clbench.reporting.records import Record
from clbench.reporting.report import Keys, Report, Shown
from clbench.reporting.tables import Row, Table
from clbench.reporting.targets import CLOSE_MEANS, LARGEST, NOTHING, Target
from clbench.storage.runs import Unfinished

if TYPE_CHECKING:
    from pandas import DataFrame

    from clbench.planning.papers import Paper
    from clbench.reporting.figures.canvas import Plot

_NOT_COMPARABLE = "Not comparable with the paper"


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
        ran = [line for line in lines if line.rivals and line.ours.mean is not None]
        rows = [line.row for line in ran if line.row]
        reasons = {why: True for line in lines if line.rivals for why in line.departures} | {
            f"hardware other than an {hardware}": any(hardware not in r.hardware for r in rows),
            "only some of the methods": 0 < len({r.first.method for r in rows}) < lines[0].rivals,
            "a shared device": any(row.is_inflated(lines[0].metric) for row in rows),
        }
        top = max(ran, key=lambda line: line.ours.mean or 0, default=lines[0])
        unlike = [why for why, holds in reasons.items() if holds]
        return [
            *(replace(line, published=NOTHING, largest=top.ours.mean) for line in lines),
            replace(top, method=LARGEST, variant="", departures=unlike, largest=top.ours.mean),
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

    def _labels(self) -> set[str]:
        lines = [line for lines in self._lines for line in lines]
        names = {name for line in lines for name in (line.method, line.specs[0].dataset)}
        return super()._labels() | names | {line.label for line in lines}

    def _grids(
        self, tables: list[Table], naming: Naming, shown: Shown, format: str, columns: str | None
    ) -> list[Grid]:
        by_table = [*map(_tabled, self._lines)]
        if format == "html":
            by_table.sort(key=lambda lines: -sum(line.ours.mean is not None for line in lines))
        if columns == "metrics":
            own, usual = [self._by_method(lines, naming) for lines in by_table], []
        else:
            own = [self._by_cell(lines, naming) for lines in by_table]
            usual = super()._grids(tables, naming, shown, format, columns)
        # LaTeX's tables float apart, so each needs its own notes.
        return [*(own if format == "latex" else _without_repeated_notes(own)), *usual]

    def _by_cell(self, lines: Sequence[Target], naming: Naming) -> Grid:
        """A line for each of the paper's cells."""
        cells = [_cells(line, naming) for line in lines]
        notes = [*_not_comparable(lines, naming)]
        if verdicts := [line.is_close for line in lines if line.is_close is not None]:
            notes.append(f"Close: {sum(verdicts)} of {len(verdicts)} lie {CLOSE_MEANS}.")
        body = [[*each.values()] for each in cells]
        return self._grid(lines, naming, [*cells[0]], body, notes)

    def _by_method(self, lines: Sequence[Target], naming: Naming) -> Grid:
        """As the paper has it: a line for each method, and for each metric ours and the paper's."""
        by_label = grouped(lines, lambda line: line.label)
        seeds = [max(line.seeds or 0 for line in own) for own in by_label.values()]
        columns = {
            "Method": [Cell(own[0].name(naming)) for own in by_label.values()],
            "Seeds": [Cell(str(count), count) if count else Cell("") for count in seeds],
        }
        for metric, alike in grouped(lines, lambda line: line.metric).items():
            found = {line.label: line for line in alike}
            rows = [line.row for line in alike if line.row]
            ranks = Table(rows, alike[0].chosen_task, None, "").leaders(metric)
            ours = {k: row_cell(t.row, metric, ranks.get(t.row)) for k, t in found.items() if t.row}
            theirs = {label: spread(metric, line.published) for label, line in found.items()}
            for title, cells in ((metric.title, ours), (f"Published {metric.title}", theirs)):
                columns[title] = [cells.get(label, Cell("")) for label in by_label]
        body = [[*line] for line in zip(*columns.values(), strict=True)]
        grid = self._grid(lines, naming, [*columns], body, [*_not_comparable(lines, naming)])
        # A caption would read "Table 1: Table 1 on".
        experiment = self._paper.experiments[lines[0].experiment].title
        title = grid.title.removeprefix(f"{experiment} on ")
        if len({*seeds}) == 1 and seeds[0]:
            title += f", {counted(seeds[0], 'seed')}"
        source = f"The experiment is {experiment} of {self._paper.citation}."
        return replace(grid, title=title, notes=[*grid.notes[:-1], source])

    def _grid(
        self,
        lines: Sequence[Target],
        naming: Naming,
        header: list[str],
        body: list[list[Cell]],
        notes: list[str],
    ) -> Grid:
        paper, spec = self._paper, lines[0].specs[0]
        experiment, dataset = (
            paper.experiments[lines[0].experiment],
            paper.datasets.get(spec.dataset),
        )
        notes = [*notes, *self._about_gaps(lines)]
        if dataset and dataset.options.get("backbone", spec.backbone) == spec.backbone:
            notes.append(dataset.note)
        if any(line.published.mean is not None for line in lines):
            notes += [*(line.note for line in lines), experiment.note, paper.note]
        notes.append(f"Published: {paper.citation}.")
        title = (
            f"{experiment.title} on {naming.benchmark(spec)}: {spec.protocol} protocol,"
            f" {spec.backbone}, {counted(spec.tasks, 'task')}"
        )
        notes = [note for note in dict.fromkeys(notes) if note]
        key = f"{lines[0].experiment}-{spec.benchmark}"
        return Grid(title, header, body, notes, key=key).without_empty_columns()

    def _about_gaps(self, lines: Sequence[Target]) -> Iterator[str]:
        if all(line.ours.mean is None for line in lines):
            yield "We have no run of these."
        elif any(line.ours.mean is None for line in lines):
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

    def _plots(
        self, tables: list[Table], naming: Naming, metrics: Keys
    ) -> list[tuple[str, list["Plot"]]]:
        from clbench.reporting.figures import papers

        plots = []
        for lines in self._lines:
            ran = [_named(line, naming) for line in lines if line.row and line.method != LARGEST]
            name = f"{lines[0].experiment}-{lines[0].specs[0].dataset}"
            if _has_several_chosen_tasks(lines):
                plots.append(papers.by_chosen_task(name, ran, naming))
            plots.append(papers.relative_costs(name, ran, naming))
        groups = [("The paper's figures, from our runs", [*filter(None, plots)])]
        for table, (title, usual) in zip(
            tables, super()._plots(tables, naming, metrics), strict=True
        ):
            one_point: tuple[str, ...] = ("-time", "-memory") if len(table.rows) == 1 else ()
            one_point += ("-accuracy", "-matrix") if table.first.tasks == 1 else ()
            one_point += ("-detector",) if table.first.tasks <= 2 else ()
            groups.append((title, [plot for plot in usual if not plot.name.endswith(one_point)]))
        return [(title, plots) for title, plots in groups if plots]


def _with_rows(target: Target, stored: dict[str, list[RunResult]]) -> list[Target]:
    """Several, if it ran on two kinds of device or on two copies of the data."""
    runs = [run for spec in target.specs for run in stored.get(spec.identity_anywhere, [])]
    variants = variants_by_group(runs)
    rows = [
        Row(alike, target.chosen_task, variants[group])
        for group, alike in grouped(runs, lambda run: run.group).items()
    ]
    return [
        replace(target, row=row, variant=", ".join(filter(None, [target.variant, row.variant])))
        for row in rows
    ] or [target]


def _named(line: Target, naming: Naming) -> Target:
    return replace(line, row=line.row and replace(line.row, naming=naming))


def _has_several_chosen_tasks(lines: Sequence[Target]) -> bool:
    return any("chosen_task=" in line.variant for line in lines)


def _tabled(lines: list[Target]) -> list[Target]:
    """Where the chosen task varies, only the figure shows the methods that ignore it."""
    if not _has_several_chosen_tasks(lines):
        return lines
    return [line for line in lines if line.specs[0].chosen_task is not None] or lines


def _not_comparable(lines: Sequence[Target], naming: Naming) -> Iterator[str]:
    unlike = [line for line in lines if line.departures]
    reasons = ", ".join(dict.fromkeys(why for line in unlike for why in line.departures))
    if any(line.rivals and not line.departures for line in lines):
        reasons += f", for {some(dict.fromkeys(line.name(naming) for line in unlike))}"
    if unlike:
        yield f"{_NOT_COMPARABLE}: {reasons}."


def _without_repeated_notes(grids: list[Grid]) -> list[Grid]:
    """A note that holds for every table is said under the first, as is all that is unlike."""
    first, *others = grids
    unlike = [grid.notes[0] for grid in grids if grid.notes[0].startswith(_NOT_COMPARABLE)]
    shared = set(first.notes).intersection(*(grid.notes for grid in others))
    said = {note for note in shared if not note.startswith("Close:")}
    if others and len(unlike) == len(grids):
        causes = [note.partition(": ")[2].removesuffix(".").split(", ") for note in unlike]
        once = f"{_NOT_COMPARABLE}, here and below: {', '.join(dict.fromkeys(chain(*causes)))}."
        first, said = replace(first, notes=[once, *first.notes[1:]]), said | {*unlike}
    return [first, *(replace(g, notes=[n for n in g.notes if n not in said]) for g in others)]


def _cells(line: Target, naming: Naming) -> dict[str, Cell]:
    gap = line.difference
    difference = "" if gap is None else ("-" if gap < 0 else "+") + line.metric.text(abs(gap))
    return {
        "Metric": Cell(line.metric.title),
        "Method": Cell(line.name(naming)),
        "Seeds": Cell(str(line.seeds or ""), line.seeds),
        "Ours": row_cell(line.row, line.metric) if line.row else Cell(""),
        "Relative": Cell("" if line.relative is None else f"{line.relative:.2f}", line.relative),
        "Published": spread(line.metric, line.published),
        "Difference": Cell(difference, gap),
        "Close": Cell({True: "yes", False: "no", None: ""}[line.is_close]),
    }
