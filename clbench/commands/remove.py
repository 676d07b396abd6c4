"""`clbench remove`: delete chosen or superseded runs from an output folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import Timeout

from clbench.commands.report import match_names, match_rows
from clbench.commands.status import no_runs, states_in
from clbench.core.errors import UsageError, log
from clbench.core.identity import grouped
from clbench.core.results import RunResult
from clbench.core.settings import listed, validate
from clbench.planning.request import RunOptions
from clbench.reporting.leaderboard import update_after_removal
from clbench.reporting.status import Status
from clbench.storage.locks import lock
from clbench.storage.runs import RunFolder
from clbench.storage.states import RunState


def remove(
    out: str | Path = "results",
    *,
    methods: str | Sequence[str] | None = None,
    dataset: str | Sequence[str] | None = None,
    seed_list: str | Sequence[int] | None = None,
    fingerprint: str | None = None,
    superseded: bool = False,
    unfinished: bool = False,
    confirm: bool | Callable[[Status], bool] = False,
) -> Status:
    """The runs that meet every condition given. They are deleted only if `confirm` agrees."""
    out = Path(out).expanduser()
    given = {
        "methods": methods,
        "dataset": dataset,
        "seed-list": seed_list,
        "fingerprint": fingerprint,
    }
    if blank := [name for name, value in given.items() if value is not None and not listed(value)]:
        raise UsageError(f"--{blank[0]} is empty.")
    if not (any(value is not None for value in given.values()) or superseded or unfinished):
        raise UsageError("say which runs, as with --methods, --dataset or --superseded.")
    if not (runs := states_in(out)):
        raise no_runs(out)
    results = [run.result for run in runs if run.result]
    datasets = match_names("dataset", dataset or (), {run.spec.dataset for run in runs})
    rows = match_rows(methods or (), results, {run.spec.method for run in runs})
    seeds = validate(RunOptions, {"seed_list": seed_list}, "clbench").seed_list
    outdated = _superseded(results)
    chosen = [
        run
        for run in runs
        if (not datasets or run.spec.dataset in datasets)
        and (not rows or rows & {run.spec.method, run.spec.group})
        and (not seeds or run.spec.seed in seeds)
        and (run.spec.fingerprint or "").startswith((fingerprint or "").strip().lower())
        and (not superseded or run.spec.identity in outdated)
        and not (unfinished and run.result)
    ]
    for run in [run for run in chosen if run.state in ("running", "queued")]:
        log.warning("Left alone, since it is %s: %s.", run.state, run.spec.label)
        chosen.remove(run)
    listing = Status(chosen, among=[run.spec for run in runs])
    if not (chosen and (confirm(listing) if callable(confirm) else confirm)):
        return listing
    try:
        return Status([run for run in chosen if _deleted(out, run)], listing.among)
    finally:
        update_after_removal(out)


def _superseded(results: Sequence[RunResult]) -> set[str]:
    """Those that the same command has since trained again, on the same data and seed."""

    def command(run: RunResult) -> str:
        given = run.overrides if run.departures is None else run.departures
        settings = sorted((key, run.settings.get(key)) for key in given)
        content = run.fingerprint, run.weights_digest  # of two, the later need not be the better
        is_built_in = run.source_hash is None
        return repr([run.options, run.seed, settings, run.paths, content, is_built_in])

    def finished(run: RunResult) -> float:
        return run.finished_at.timestamp() if run.finished_at else 0

    outdated = set()
    for alike in grouped(results, command).values():
        latest = max(map(finished, alike))
        current = {run.identity for run in alike if finished(run) == latest}
        outdated |= {run.identity for run in alike} - current
    return outdated


def _deleted(out: Path, run: RunState) -> bool:
    """Another command may have taken the run on since it was listed."""
    folder = RunFolder(run.folder)
    try:
        with lock(out, run.spec.identity).acquire(timeout=0):
            if folder.result.exists() == bool(run.result):
                folder.delete()
                return True
    except Timeout:
        pass
    log.warning("Left alone, since another command has taken it on: %s.", run.spec.label)
    return False
