"""A set of runs, and the forms in which it can be shown."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from clbench.core.errors import UsageError, log, unknown
from clbench.core.files import replacing, require_writable
from clbench.core.identity import Chosen, grouped
from clbench.core.results import RunResult
from clbench.reporting import grids, plain_text, records
from clbench.reporting.latex import latex
from clbench.reporting.metrics import COSTS, Metric, select
from clbench.reporting.naming import Naming, match_label
from clbench.reporting.tables import Table, make_tables
from clbench.storage.runs import Unfinished

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from clbench.reporting.figures.canvas import Plot

_SCORES = {  # those that each scenario's papers show
    "task": ["acc", "bwt_tc", "bwt"],
    "domain": ["acc", "incremental_acc", "bwt", "forgetting"],
    "class": ["acc", "pooled_acc", "incremental_acc", "masked_acc", "forgetting"],
}
_IN_LATEX = {"task": ["bwt_tc", "acc"], "domain": ["acc"], "class": ["acc", "incremental_acc"]}
_ABLATED = {"task": ["acc", "bwt_tc"], "domain": ["acc"], "class": ["acc", "incremental_acc"]}
_COSTS = ["train_seconds", "peak_gpu_mb", "peak_ram_mb", "state_mb"]
FORMATS = ("table", "markdown", "latex", "html", "csv", "runs-csv")
FIGURE_FORMATS = ("pdf", "png", "svg")
COLUMNS = ("metrics", "datasets")

Keys = str | Sequence[str]
Shown = Mapping[str, list[Metric]]  # by scenario


class Report:
    """Finished runs, each counted once, and the runs that have no result.

    `baseline` is a method, or a row's label, from which differences are tested. If any `methods`
    are named, only they and the baseline get rows; the rest still serve for forward transfer.
    With `rescore`, a row that was trained for another chosen task is scored on `chosen_task` too.
    """

    _title = "Continual-learning results"

    def __init__(
        self,
        results: Sequence[RunResult],
        unfinished: Sequence[Unfinished] = (),
        *,
        chosen_task: Chosen = 0,
        baseline: str | None = None,
        methods: Collection[str] = (),
        rescore: bool = False,
    ) -> None:
        self._arranged = partial(
            make_tables, results, chosen_task, baseline, methods, rescore=rescore
        )
        self._tables, self._own_names = self._arranged(), dict[str, str]()
        rows = [row for table in self._tables for row in table.rows]
        for row in rows:
            if row.conflicts:  # a CSV has no notes
                log.warning("Runs of %s are stored twice, with scores that differ.", row.label)
        shown = {id(run) for row in rows for run in row.runs}
        self.results = [*{id(run): run for run in results if id(run) in shown}.values()]
        finished = {run.identity for run in results} if unfinished else set()
        self.unfinished = [
            mark
            for identity, mark in {mark.spec.identity: mark for mark in unfinished}.items()
            if identity not in finished
            if not methods or {mark.spec.method, mark.spec.group} & {*methods}
        ]

    @cached_property
    def leaderboard(self) -> "DataFrame":
        """One row for each group of runs that differ only in the seed."""
        return self._with_settings(records.leaderboard(self._tables))

    @cached_property
    def runs(self) -> "DataFrame":
        """One row a run."""
        return self._with_settings(records.runs(self._tables))

    @cached_property
    def differences(self) -> "DataFrame":
        """One row for each method and score: its paired difference from the baseline."""
        return self._with_settings(records.differences(self._tables))

    @cached_property
    def matrices(self) -> "DataFrame":
        """One row for each entry of each run's accuracy matrix."""
        return self._with_settings(records.matrices(self._tables))

    @cached_property
    def curves(self) -> "DataFrame":
        """One row for each epoch of each run."""
        return self._with_settings(records.curves(self._tables))

    @cached_property
    def events(self) -> "DataFrame":
        """One row for each event that a method recorded."""
        return self._with_settings(records.events(self._tables))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The same report, whose tables and figures call methods, rows or datasets otherwise."""
        if blank := [old for old, new in names.items() if not str(new).strip()]:
            raise UsageError(f"give {blank[0]} a name that is not empty.")
        known, report = sorted(self._labels()), copy(self)
        own = {match_label(old, known): str(new) for old, new in names.items()}
        report._own_names = self._own_names | own
        return report

    def render(
        self,
        format: str = "table",
        *,
        metrics: Keys = (),
        figures: bool = True,
        columns: str | None = None,
        label: str | None = None,
    ) -> str:
        """The report as text. The keywords are the options of `clbench report`."""
        if format not in FORMATS:
            raise unknown("format", format, FORMATS)
        if columns not in (None, *COLUMNS):
            raise unknown("kind of columns", str(columns), COLUMNS)
        shown = {s: select(metrics or self._usual_metrics(format, s)) for s in _SCORES}
        if format == "csv":
            return records.to_csv(self._summary())
        if format == "runs-csv":
            return records.to_csv(records.runs(self._tables))
        naming = Naming(as_in_papers=format != "table", own=self._own_names)
        tables = self._arranged(naming=naming) if naming != Naming() else self._tables
        if format == "html":
            tables = sorted(tables, key=lambda table: (-len(table.rows), -table.runs))
        finished = [row.first for table in tables for row in table.rows]
        shown_grids = [
            *self._grids(tables, naming, shown, format, columns),
            *(grid for t in tables for grid in grids.differences(t, shown[t.first.scenario])),
            *grids.left_out(self.unfinished, finished, naming),
        ]
        if format == "html":
            from clbench.reporting.page import page

            plots = self._plots(tables, naming, metrics) if figures else []
            return page(self._title, tables, shown_grids, plots)
        if format == "latex":
            return latex(shown_grids, label)
        return (plain_text.terminal if format == "table" else plain_text.markdown)(shown_grids)

    def figures(self, *, metrics: Keys = ()) -> dict[str, "Figure"]:
        """Each figure by its name. `metrics` are those that an ablation's figure shows."""
        naming = Naming(as_in_papers=True, own=self._own_names)
        found, taken = dict[str, "Figure"](), Counter[str]()
        for _, plots in self._plots(self._arranged(naming=naming), naming, metrics):
            for name, _, figure in plots:
                taken[name] += 1
                found[f"{name}-{taken[name]}" if taken[name] > 1 else name] = figure
        return found

    def save_figures(
        self, folder: str | Path, format: str = "pdf", *, metrics: Keys = ()
    ) -> list[Path]:
        """Write each figure to `folder`, as pdf, png or svg."""
        if format not in FIGURE_FORMATS:
            raise unknown("figure format", format, FIGURE_FORMATS)
        require_writable(folder := Path(folder).expanduser())
        paths = []
        for name, figure in self.figures(metrics=metrics).items():
            paths.append(folder / f"{name}.{format}")
            with replacing(paths[-1]) as scratch:
                figure.savefig(scratch, format=format)
        return paths

    def __repr__(self) -> str:
        return self.render()

    def _labels(self) -> set[str]:
        """All that can be renamed."""
        specs = [*self.results, *(mark.spec for mark in self.unfinished)]
        rows = {row.label for table in self._tables for row in table.rows}
        return rows | {name for spec in specs for name in (spec.method, spec.dataset)}

    def _usual_metrics(self, format: str, scenario: str) -> list[str]:
        if format == "latex":
            return _IN_LATEX[scenario]
        if format != "html":
            return [*_SCORES[scenario], *_COSTS]
        more = ["final_gain"] if scenario == "task" else []
        return [*_SCORES[scenario], *more, "bwt", "forgetting", "fwt", *(c.key for c in COSTS)]

    def _summary(self) -> Iterable[records.Record]:
        return records.leaderboard(self._tables)

    def _grids(
        self, tables: list[Table], naming: Naming, shown: Shown, format: str, columns: str | None
    ) -> list[grids.Grid]:
        if (columns or ("datasets" if format == "latex" else "metrics")) == "metrics":
            return [grids.leaderboard(table, shown[table.first.scenario]) for table in tables]
        by_scenario = grouped(tables, lambda table: table.first.scenario).items()
        return [grid for s, alike in by_scenario for grid in grids.side_by_side(alike, shown[s])]

    def _plots(
        self, tables: list[Table], naming: Naming, metrics: Keys
    ) -> list[tuple[str, list["Plot"]]]:
        from clbench.reporting.figures import draw

        return [
            (table.title, draw(table, select(metrics or _ABLATED[table.first.scenario])))
            for table in tables
        ]

    def _with_settings(self, rows: Iterable[records.Record]) -> "DataFrame":
        settings = {row.first.group: row.first.settings for t in self._tables for row in t.rows}
        frame = self._frame(rows)
        if frame.empty:
            return frame
        columns = self._frame(settings.values()).set_axis([*settings])
        columns.columns = [f"set.{key}" if key in frame else key for key in columns]
        return frame.join(columns, on="group")

    @staticmethod
    def _frame(rows: Iterable[records.Record]) -> "DataFrame":
        from pandas import DataFrame

        return DataFrame({k: float("nan") if v is None else v for k, v in r.items()} for r in rows)
