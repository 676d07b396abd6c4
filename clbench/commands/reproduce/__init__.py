"""`clbench reproduce`: run a paper's cells, and set the results beside the published figures."""

from pathlib import Path
from typing import Any

from clbench.commands.reproduce.cells import wanted_cells, with_setups
from clbench.commands.reproduce.targets import targets_of
from clbench.commands.run import complete
from clbench.core.errors import UsageError, log
from clbench.launchers.launch import require_launchable
from clbench.launchers.trackers import Callback
from clbench.planning import papers
from clbench.planning.jobs import in_order, plan
from clbench.planning.request import RunOptions
from clbench.reporting.comparison import Reproduction
from clbench.reporting.metrics import select
from clbench.reporting.status import Listing
from clbench.storage.runs import read_folder


def reproduce(
    experiment: str | Path,
    *,
    train: bool = True,
    isolate: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> Reproduction | Listing:
    """Train what `experiment` lacks, and return a report that also has a `comparison` DataFrame.

    The keywords are those of `run`, and as there a dry or detached call returns the list of runs.
    Without `train`, only what is stored is reported.
    """
    paper, cells = papers.find(experiment)
    select(cell.metric for cell in cells)  # refuses an unknown one before any training
    request = RunOptions.load(**options)
    pairs = [*with_setups([*wanted_cells(paper, cells, request)], request)]
    if not (wanted := [setup for _, setup in pairs]):
        raise UsageError(f"--tasks {request.tasks} ends before each chosen task of {experiment}.")
    trains = train and not request.dry_run
    if trains:
        require_launchable(wanted, request, isolate=isolate)
    jobs = plan(wanted, prepare=trains)
    attempted = None
    if train or request.dry_run:
        attempted = complete(in_order(jobs.values()), request, isolate=isolate, callback=callback)
        if isinstance(attempted, Listing):
            return attempted
    results, unfinished = read_folder(request.out)
    if attempted:  # an old failure on another device is not this call's
        unfinished = attempted.unfinished
    found = Reproduction(paper, [*targets_of(pairs, jobs)], results, unfinished)
    if not train and not found.results:
        log.warning("None of these runs is in %s. Leave out --no-train to train them.", request.out)
    return found
