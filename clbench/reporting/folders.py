"""Reports from output folders."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from clbench import store
from clbench.errors import UsageError
from clbench.files import write_text
from clbench.reporting.reports import Report

log = logging.getLogger("clbench")
T = TypeVar("T")


def report(*folders: str | Path, chosen_task: int = 0, baseline: str | None = None) -> Report:
    paths = [Path(folder) for folder in folders or ["results"]]
    results = [r for out in paths for r in _readable(store.result_files(out), store.read_result)]
    return Report(results, chosen_task=chosen_task, baseline=baseline)


def write_leaderboard(out: Path, chosen_task: int) -> Path:
    """Rebuild OUT/leaderboard.csv from all of OUT/runs."""
    results = list(_readable(store.result_files(out), store.read_result))
    path = out / "leaderboard.csv"
    write_text(path, Report(results, chosen_task=chosen_task).render("csv"))
    return path


def _readable(paths: Iterable[Path], read: Callable[[Path], T]) -> Iterator[T]:
    for path in paths:
        try:
            yield read(path)
        except (UsageError, OSError) as problem:
            log.warning("Skipped: %s", problem)
