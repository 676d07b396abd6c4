"""`clbench report`: tables, statistics and figures from output folders."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from clbench.core.errors import UsageError, log
from clbench.core.names import match
from clbench.core.results import RunResult
from clbench.reporting.report import Report
from clbench.storage.runs import Unfinished, read_folder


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


def _gather(outs: Sequence[Path]) -> tuple[list[RunResult], list[Unfinished]]:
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


def match_names(kind: str, names: str | Sequence[str], known: Collection[str]) -> set[str]:
    """The `known` methods or datasets that `names` spell. Empty for `all`, and for no names."""
    if isinstance(names, str):
        names = [names] if names in known else [n.strip() for n in names.split(",") if n.strip()]
    return set() if "all" in names else {_match(kind, name, known) for name in names}


def _match(kind: str, name: str, known: Collection[str]) -> str:
    def aliases(known_name: str) -> list[str]:
        from clbench.planning import registry  # which imports torch, so only for a rare spelling

        return (registry.METHODS if kind == "method" else registry.DATASETS).aliases(known_name)

    return match(kind, name, known, aliases)
