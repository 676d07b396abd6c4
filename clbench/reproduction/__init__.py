"""The LEAF paper's experiments: preset sweeps, reported beside the published values."""

import logging
from collections.abc import Sequence
from typing import Any

from clbench import sweep
from clbench.errors import unknown
from clbench.options import RunOptions
from clbench.planning import Job, plan
from clbench.registry import spelling
from clbench.reporting.folders import read_folder
from clbench.reproduction.comparison import Reproduction
from clbench.reproduction.experiments import PAPER, arms, sweeps
from clbench.store import Unfinished
from clbench.watching import Callback

log = logging.getLogger("clbench")


def reproduce(
    experiment: str,
    *,
    train: bool = True,
    isolate: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> Reproduction | sweep.Listing:
    """Train what `experiment` lacks, and return a report that also has a `comparison` DataFrame.

    The keywords are those of `run`, and as there a dry or detached call returns the list of runs.
    Without `train`, only what is stored is reported.
    """
    name = spelling(experiment)
    if name not in PAPER.experiments:
        raise unknown("experiment", experiment, PAPER.experiments)
    design, given = PAPER.experiments[name], RunOptions.load(**options)
    parts = list(sweeps(design, given))
    if given.dry_run:
        return sweep.Listing(_jobs(parts), given.chosen_task)
    if train:
        sweep.require_launchable(_jobs(parts), given, isolate=isolate)
        jobs = _jobs(parts, prepare=True)
        try:
            errors = sweep.execute(jobs, given, isolate=isolate, callback=callback)
        finally:
            sweep.update_leaderboard(given)
        if given.detach and given.launcher == "slurm":
            return sweep.Listing(jobs, given.chosen_task)
    results, unfinished = read_folder(given.out)
    if train:  # an old failure on another device is not this call's
        unfinished = [Unfinished(spec=j.spec, error=errors.get(j.spec.identity)) for j in jobs]
    planned = [arm for part in parts for arm in arms(design, given, part)]
    found = Reproduction(name, planned, results, unfinished)
    if not train and not found.results:
        log.warning("None of these runs is in %s. Leave out --no-train to train them.", given.out)
    return found


def _jobs(parts: Sequence[RunOptions], *, prepare: bool = False) -> list[Job]:
    """Each run once, though several chosen tasks share it, and a seed at a time as in `run`."""
    jobs = {job.spec.identity: job for part in parts for job in plan(part, prepare=prepare)}
    return sorted(jobs.values(), key=lambda job: job.spec.seed)
