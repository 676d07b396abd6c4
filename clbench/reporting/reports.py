"""A set of runs, and the forms in which it can be shown."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from clbench.reporting import measures, records, sheets, text
from clbench.reporting.boards import make_boards
from clbench.spec import RunResult
from clbench.store import Unfinished

if TYPE_CHECKING:
    from pandas import DataFrame

_BRIEF = ("acc", "bwt_tc", "bwt", "train_seconds", "peak_gpu_mb", "peak_ram_mb", "state_mb")


class Report:
    """Finished runs, each counted once, and the runs that have no result."""

    def __init__(
        self,
        results: Sequence[RunResult],
        unfinished: Sequence[Unfinished] = (),
        *,
        chosen_task: int = 0,
        baseline: str | None = None,
        methods: Collection[str] = (),
    ) -> None:
        self._distinct = {run.identity: run for run in results}
        marks = {mark.spec.identity: mark for mark in unfinished}
        self.results = list(self._distinct.values())
        self.unfinished = [mark for key, mark in marks.items() if key not in self._distinct]
        self._boards = make_boards(self.results, chosen_task, baseline, methods)

    @cached_property
    def leaderboard(self) -> "DataFrame":
        return _frame(records.leaderboard(self._boards))

    @cached_property
    def runs(self) -> "DataFrame":
        return _frame(records.runs(self._boards))

    def render(self, format: str = "table") -> str:
        if format == "csv":
            return records.to_csv(records.leaderboard(self._boards))
        shown = measures.select(_BRIEF)
        tables = [sheets.leaderboard(board, shown) for board in self._boards]
        return text.terminal(tables + sheets.left_out(self.unfinished))

    def __repr__(self) -> str:
        return self.render()


def _frame(rows: Iterable[records.Record]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(rows)
