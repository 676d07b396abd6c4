"""The LEAF paper's experiments: preset sweeps, reported beside the published values."""

import logging
from typing import Any

from clbench import sweep
from clbench.errors import unknown
from clbench.names import spelling
from clbench.options import RunOptions
from clbench.reporting.folders import read_folder
from clbench.reproduction.comparison import Reproduction
from clbench.reproduction.experiments import PAPER, arms, sweeps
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
    attempted = None
    if train or given.dry_run:
        attempted = sweep.complete(parts, given, isolate=isolate, callback=callback)
        if isinstance(attempted, sweep.Listing):
            return attempted
    results, unfinished = read_folder(given.out)
    if attempted:  # an old failure on another device is not this call's
        unfinished = attempted.unfinished
    planned = [arm for part in parts for arm in arms(design, given, part)]
    found = Reproduction(name, planned, results, unfinished)
    if not train and not found.results:
        log.warning("None of these runs is in %s. Leave out --no-train to train them.", given.out)
    return found
