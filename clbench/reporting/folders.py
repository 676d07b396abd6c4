"""Reports from output folders."""

import logging
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from clbench import store
from clbench.errors import UsageError, unknown
from clbench.files import move_aside, write_text
from clbench.reporting.records import is_leaderboard
from clbench.reporting.reports import Report
from clbench.spec import RunResult

log = logging.getLogger("clbench")
T = TypeVar("T")
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS)}


def report(
    *folders: str | Path,
    methods: str | Sequence[str] = (),
    dataset: str | Sequence[str] = (),
    chosen_task: int = 0,
    baseline: str | None = None,
) -> Report:
    """Report on the runs in `folders`, or in `results`.

    `methods` and `dataset` keep only those names. `chosen_task` is t_c for the methods that do
    not depend on it. `baseline` adds each method's difference from that one, paired by seed.
    """
    results, unfinished = _gather([Path(folder).expanduser() for folder in folders or ["results"]])
    specs = [*results, *(mark.spec for mark in unfinished)]
    if datasets := match_names("dataset", dataset, {spec.dataset for spec in specs}):
        specs = [spec for spec in specs if spec.dataset in datasets]
        results = [run for run in results if run.dataset in datasets]
        unfinished = [mark for mark in unfinished if mark.spec.dataset in datasets]
    tasks = max(spec.tasks for spec in specs)
    if not 0 <= chosen_task < tasks:
        raise UsageError(f"there is no task {chosen_task}: these runs have 0 to {tasks - 1}.")
    if baseline and " (" not in baseline:  # a method, and not one of its rows
        baseline = _match("method", baseline, {run.method for run in results})
    kept = match_names("method", methods, {spec.method for spec in specs})
    return Report(results, unfinished, chosen_task=chosen_task, baseline=baseline, methods=kept)


def write_leaderboard(out: Path, chosen_task: int) -> Path:
    """Rebuild OUT/leaderboard.csv from all of OUT/runs."""
    results = list(_readable(store.result_files(out), store.read_result))
    path = out / "leaderboard.csv"
    if path.exists() and not is_leaderboard(path.read_text(encoding="utf-8", errors="replace")):
        kept = move_aside(path, path.stem, path.suffix)
        log.warning("%s is not as clbench writes it, so it is kept as %s.", path, kept.name)
    write_text(path, Report(results, chosen_task=chosen_task).render("csv"))
    return path


def _gather(outs: Sequence[Path]) -> tuple[list[RunResult], list[store.Unfinished]]:
    found = {out: read_folder(out) for out in outs}
    empty = [out for out in found if not any(found[out])]
    for out in empty:
        if not out.is_dir() or len(empty) == len(found):
            raise UsageError(
                f"no runs in {out}{'' if out.is_dir() else ', which is not a folder'}. "
                f"Train some with: clbench run --out {shlex.quote(str(out))}"
            )
        log.warning("No runs in %s.", out)
    return (
        [run for results, _ in found.values() for run in results],
        [mark for _, marks in found.values() for mark in marks],
    )


def read_folder(out: Path) -> tuple[list[RunResult], list[store.Unfinished]]:
    return (
        list(_readable(store.result_files(out), store.read_result)),
        list(_readable(store.unfinished_files(out), store.read_unfinished)),
    )


def _readable(paths: Iterable[Path], read: Callable[[Path], T]) -> Iterator[T]:
    for path in paths:
        try:
            yield read(path)
        except (UsageError, OSError) as problem:
            log.warning("Skipped: %s", problem)


def match_names(kind: str, names: str | Sequence[str], known: Collection[str]) -> set[str]:
    """The `known` names that `names` spell. Empty for `all`, and for no names."""
    if isinstance(names, str):
        names = [names] if names in known else [n.strip() for n in names.split(",") if n.strip()]
    return set() if "all" in names else {_match(kind, name, known) for name in names}


def _match(kind: str, name: str, known: Collection[str]) -> str:
    spellings = {_bare(each): each for each in known}
    if name not in known and _bare(name) not in spellings:
        raise unknown(kind, name, known)
    return name if name in known else spellings[_bare(name)]


def _bare(name: str) -> str:
    """The same for `A-GEM` and `agem`, and for `3-Set` and `three_sets`."""
    words = re.findall(r"[^\W_]+", name.lower())
    return "".join(_DIGITS.get(word, word) for word in words).removesuffix("s")
