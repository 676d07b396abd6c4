"""A set of runs, and the forms in which it can be shown."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from clbench.errors import unknown
from clbench.files import replacing, require_writable
from clbench.reporting import records, sheets, text
from clbench.reporting.boards import grouped, make_boards
from clbench.reporting.latex import latex
from clbench.reporting.measures import MEASURES, Measure, select
from clbench.spec import RunResult
from clbench.store import Unfinished

if TYPE_CHECKING:
    from pandas import DataFrame

    from clbench.reporting.figures import Plot

_BRIEF = ["acc", "bwt_tc", "bwt", "train_seconds", "peak_gpu_mb", "peak_ram_mb", "state_mb"]
_FULL = [key for key in MEASURES if key != "chosen_task_acc"]
_USUAL_METRICS = {"table": _BRIEF, "markdown": _BRIEF, "latex": ["bwt_tc", "acc"], "html": _FULL}
FORMATS = (*_USUAL_METRICS, "csv", "runs-csv")
FIGURE_FORMATS = ("pdf", "png", "svg")
log = logging.getLogger("clbench")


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
        copies = grouped(results, lambda run: run.identity)
        distinct = {identity: min(runs, key=_precedence) for identity, runs in copies.items()}
        marks = {mark.spec.identity: mark for mark in unfinished}
        self._boards = make_boards(distinct.values(), chosen_task, baseline, methods)
        for row in (row for board in self._boards for row in board.rows):
            others = (copy for run in row.runs for copy in copies[run.identity])
            row.conflicts = [c for c in others if c.accuracy != distinct[c.identity].accuracy]
            if row.conflicts:  # a CSV has no notes
                log.warning("Runs of %s are stored twice, with scores that differ.", row.label)
        shown = {id(run) for board in self._boards for row in board.rows for run in row.runs}
        self.results = [run for run in distinct.values() if id(run) in shown]
        self.unfinished = [
            mark
            for identity, mark in marks.items()
            if identity not in distinct and (not methods or mark.spec.method in methods)
        ]

    @cached_property
    def leaderboard(self) -> "DataFrame":
        """One row for each group of runs that differ only in the seed."""
        return self._frame(records.leaderboard(self._boards))

    @cached_property
    def runs(self) -> "DataFrame":
        """One row a run."""
        return self._frame(records.runs(self._boards))

    @cached_property
    def differences(self) -> "DataFrame":
        """One row for each method and score: its paired difference from the baseline."""
        return self._frame(records.differences(self._boards))

    def render(
        self, format: str = "table", *, metrics: str | Sequence[str] = (), figures: bool = True
    ) -> str:
        """The report as text. `metrics` picks the columns, and `figures` concerns the HTML page."""
        if format not in FORMATS:
            raise unknown("format", format, FORMATS)
        shown = select(metrics or self._usual_metrics(format))
        if format == "csv":
            return records.to_csv(self._summary())
        if format == "runs-csv":
            return records.to_csv(records.runs(self._boards))
        tables = [
            *self._tables(shown, side_by_side=format == "latex"),
            *(sheet for board in self._boards for sheet in sheets.differences(board, shown)),
            *sheets.left_out(
                self.unfinished, [r.first for board in self._boards for r in board.rows]
            ),
        ]
        if format == "html":
            from clbench.reporting.page import page

            return page(self._title, self._boards, tables, self._plots() if figures else [])
        return {"table": text.terminal, "markdown": text.markdown, "latex": latex}[format](tables)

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

    def _usual_metrics(self, format: str) -> list[str]:
        return _USUAL_METRICS.get(format, _FULL)

    def _summary(self) -> Iterable[records.Record]:
        return records.leaderboard(self._boards)

    def _tables(self, shown: Sequence[Measure], side_by_side: bool) -> list[sheets.Sheet]:
        if side_by_side:
            return sheets.side_by_side(self._boards, shown)
        return [sheets.leaderboard(board, shown) for board in self._boards]

    def _plots(self) -> list[tuple[str, list["Plot"]]]:
        from clbench.reporting.figures import Pens, draw

        pens = Pens(row for board in self._boards for row in board.rows)
        return [(board.title, draw(board, pens)) for board in self._boards]

    @staticmethod
    def _frame(rows: Iterable[records.Record]) -> "DataFrame":
        from pandas import DataFrame

        return DataFrame({k: float("nan") if v is None else v for k, v in r.items()} for r in rows)


def _precedence(run: RunResult) -> tuple[object, ...]:
    """Which copy of a run counts. Neither the folders' order nor the size of a score decides."""
    scores = sha256(repr(run.accuracy).encode()).digest()
    return run.shared_device, run.hardware, run.train_seconds, scores
