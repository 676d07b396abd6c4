"""`clbench report`: tables, statistics and figures from output folders."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from clbench.core.errors import UsageError, log
from clbench.core.identity import Chosen, chosen_tasks, grouped
from clbench.core.names import match, spelling
from clbench.core.results import RunResult
from clbench.core.settings import validate
from clbench.core.shipped import titles
from clbench.planning.request import RunOptions
from clbench.reporting.naming import match_label, split_labels
from clbench.reporting.report import Report
from clbench.reporting.tables import make_tables
from clbench.storage.runs import Unfinished, read_folder


def report(
    *folders: str | Path,
    methods: str | Sequence[str] = (),
    dataset: str | Sequence[str] = (),
    chosen_task: int | str | Sequence[int] | None = None,
    baseline: str | None = None,
) -> Report:
    """Report on the runs in `folders`, or in `results`.

    `methods` and `dataset` keep only those names, and `methods` also takes rows' labels. Every row
    is scored on `chosen_task`; without it, on the task that it was trained for, or else on task 0.
    `baseline` adds each method's difference from that one, paired by seed.
    """
    chosen = validate(RunOptions, {"chosen_task": chosen_task or 0}, "clbench").chosen_task
    results, unfinished = _gather([Path(folder).expanduser() for folder in folders or ["results"]])
    specs = [*results, *(mark.spec for mark in unfinished)]
    if datasets := match_names("dataset", dataset, {spec.dataset for spec in specs}):
        specs = [spec for spec in specs if spec.dataset in datasets]
        results = [run for run in results if run.dataset in datasets]
        unfinished = [mark for mark in unfinished if mark.spec.dataset in datasets]
    tasks, last = max(spec.tasks for spec in specs), max(chosen_tasks(chosen))
    if last >= tasks:
        raise UsageError(f"there is no task {last}: these runs have 0 to {tasks - 1}.")
    if baseline and "(" in baseline:
        baseline = match_label(baseline, _groups_by_label(results, chosen))
    elif baseline:
        baseline = _match("method", baseline, {run.method for run in results})
    return Report(
        results,
        unfinished,
        chosen_task=chosen,
        baseline=baseline,
        methods=match_rows(methods, results, {spec.method for spec in specs}, chosen),
        rescore=chosen_task is not None,
    )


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


def match_rows(
    names: str | Sequence[str],
    results: Sequence[RunResult],
    methods: Collection[str],
    chosen_task: Chosen = 0,
) -> set[str]:
    """The methods that `names` spell, and the groups of the rows whose labels are among them."""
    listed = split_labels(names) if isinstance(names, str) and names not in methods else names
    listed = [listed] if isinstance(listed, str) else listed
    labels = [name for name in listed if "(" in name and name not in methods]
    kept = match_names("method", [name for name in listed if name not in labels], methods)
    groups = _groups_by_label(results, chosen_task) if labels and "all" not in listed else {}
    if labels and not results:
        raise UsageError(f"no row is called {labels[0]!r}, since no run has finished.")
    return kept.union(*(groups[match_label(label, groups)] for label in labels if groups))


def _groups_by_label(results: Sequence[RunResult], chosen_task: Chosen) -> dict[str, set[str]]:
    rows = (row for table in make_tables(results, chosen_task) for row in table.rows)
    by_label = grouped(rows, lambda row: row.label).items()
    return {label: {row.first.group for row in alike} for label, alike in by_label}


def match_names(kind: str, names: str | Sequence[str], known: Collection[str]) -> set[str]:
    """The `known` methods or datasets that `names` spell. Empty for `all`, and for no names."""
    if isinstance(names, str):
        names = [names] if names in known else [n.strip() for n in names.split(",") if n.strip()]
    return set() if "all" in names else {_match(kind, name, known) for name in names}


def _match(kind: str, name: str, known: Collection[str]) -> str:
    def aliases(known_name: str) -> list[str]:
        from clbench.planning import registry  # which imports torch, so only for a rare spelling

        return (registry.METHODS if kind == "method" else registry.DATASETS).aliases(known_name)

    by_title = {spelling(title): typed for typed, title in titles(kind).items() if typed in known}
    return match(
        kind, name if name in known else by_title.get(spelling(name), name), known, aliases
    )
