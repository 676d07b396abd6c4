"""A set of runs, and the forms in which it can be shown."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from clbench.core.errors import log, unknown
from clbench.core.files import replacing, require_writable
from clbench.core.identity import grouped
from clbench.core.results import RunResult
from clbench.reporting import grids, plain_text, records
from clbench.reporting.latex import latex
from clbench.reporting.metrics import COSTS, Metric, select
from clbench.reporting.tables import make_tables
from clbench.storage.runs import Unfinished

if TYPE_CHECKING:
    from pandas import DataFrame

    from clbench.reporting.figures import Plot

_SCORES = {  # those that each scenario's papers show
    "task": ["acc", "bwt_tc", "bwt"],
    "domain": ["acc", "incremental_acc", "bwt", "forgetting"],
    "class": ["acc", "pooled_acc", "incremental_acc", "masked_acc", "forgetting"],
}
_IN_LATEX = {"task": ["bwt_tc", "acc"], "domain": ["acc"], "class": ["acc", "incremental_acc"]}
_COSTS = ["train_seconds", "peak_gpu_mb", "peak_ram_mb", "state_mb"]
FORMATS = ("table", "markdown", "latex", "html", "csv", "runs-csv")
FIGURE_FORMATS = ("pdf", "png", "svg")


class Report:
    """Finished runs, each counted once, and the runs that have no result.

    `baseline` is a method, or a row's label, from which differences are tested. If any `methods`
    are named, only they and the baseline get rows; the rest still serve for forward transfer.
    """

    _title = "Continual-learning results"

    def __init__(
        self,
        results: Sequence[RunResult],
        unfinished: Sequence[Unfinished] = (),
        *,
        chosen_task: int = 0,
        baseline: str | None = None,
        methods: Collection[str] = (),
    ) -> None:
        self._tables = make_tables(results, chosen_task, baseline, methods)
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
            if identity not in finished and (not methods or mark.spec.method in methods)
        ]

    @cached_property
    def leaderboard(self) -> "DataFrame":
        """One row for each group of runs that differ only in the seed."""
        return self._frame(records.leaderboard(self._tables))

    @cached_property
    def runs(self) -> "DataFrame":
        """One row a run."""
        return self._frame(records.runs(self._tables))

    @cached_property
    def differences(self) -> "DataFrame":
        """One row for each method and score: its paired difference from the baseline."""
        return self._frame(records.differences(self._tables))

    def render(
        self, format: str = "table", *, metrics: str | Sequence[str] = (), figures: bool = True
    ) -> str:
        """The report as text. `metrics` picks the columns, and `figures` concerns the HTML page."""
        if format not in FORMATS:
            raise unknown("format", format, FORMATS)
        shown = {s: select(metrics or self._usual_metrics(format, s)) for s in _SCORES}
        if format == "csv":
            return records.to_csv(self._summary())
        if format == "runs-csv":
            return records.to_csv(records.runs(self._tables))
        shown_grids = [
            *self._grids(shown, side_by_side=format == "latex"),
            *(
                grid
                for table in self._tables
                for grid in grids.differences(table, shown[table.first.scenario])
            ),
            *grids.left_out(
                self.unfinished, [r.first for table in self._tables for r in table.rows]
            ),
        ]
        if format == "html":
            from clbench.reporting.page import page

            return page(self._title, self._tables, shown_grids, self._plots() if figures else [])
        writers = {"table": plain_text.terminal, "markdown": plain_text.markdown, "latex": latex}
        return writers[format](shown_grids)

    def save_figures(self, folder: str | Path, format: str = "pdf") -> list[Path]:
        """Write each figure to `folder`, as pdf, png or svg."""
        if format not in FIGURE_FORMATS:
            raise unknown("figure format", format, FIGURE_FORMATS)
        require_writable(folder := Path(folder).expanduser())
        paths, taken = [], Counter[str]()
        for plot in (plot for _, plots in self._plots() for plot in plots):
            taken[plot.name] += 1
            repeat = f"-{taken[plot.name]}" if taken[plot.name] > 1 else ""
            paths.append(folder / f"{plot.name}{repeat}.{format}")
            with replacing(paths[-1]) as scratch:
                scratch.write_bytes(plot.encoded(format))
        return paths

    def __repr__(self) -> str:
        return self.render()

    def _usual_metrics(self, format: str, scenario: str) -> list[str]:
        if format == "latex":
            return _IN_LATEX[scenario]
        if format != "html":
            return [*_SCORES[scenario], *_COSTS]
        more = ["final_gain"] if scenario == "task" else []
        return [*_SCORES[scenario], *more, "bwt", "forgetting", "fwt", *(c.key for c in COSTS)]

    def _summary(self) -> Iterable[records.Record]:
        return records.leaderboard(self._tables)

    def _grids(self, shown: Mapping[str, list[Metric]], side_by_side: bool) -> list[grids.Grid]:
        """`shown` has each scenario's metrics."""
        if not side_by_side:
            return [grids.leaderboard(table, shown[table.first.scenario]) for table in self._tables]
        by_scenario = grouped(self._tables, lambda table: table.first.scenario).items()
        return [grid for s, tables in by_scenario for grid in grids.side_by_side(tables, shown[s])]

    def _plots(self) -> list[tuple[str, list["Plot"]]]:
        from clbench.reporting.figures import Styles, draw

        styles = Styles(row for table in self._tables for row in table.rows)
        return [(table.title, draw(table, styles)) for table in self._tables]

    @staticmethod
    def _frame(rows: Iterable[records.Record]) -> "DataFrame":
        from pandas import DataFrame

        return DataFrame({k: float("nan") if v is None else v for k, v in r.items()} for r in rows)
