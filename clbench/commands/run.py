"""`clbench run`: train whatever is missing of methods × datasets × seeds."""

from collections.abc import Sequence
from typing import Any

from clbench.launchers import squeue
from clbench.launchers.launch import launch, require_launchable, without_misfits
from clbench.launchers.trackers import Callback
from clbench.planning.jobs import Job, in_order, plan
from clbench.planning.request import RunOptions
from clbench.planning.setups import setups
from clbench.reporting.leaderboard import write_leaderboard
from clbench.reporting.report import Report
from clbench.reporting.status import Listing
from clbench.storage.runs import Unfinished


def run(*, isolate: bool = False, callback: Callback | None = None, **options: Any) -> Report:
    """Train the runs that have no stored result, and return a report of all that were asked for.

    The keywords are the options of `clbench run`; `set` can be a dict, and a method or dataset a
    class. With `isolate`, or several `jobs`, each run gets a process of its own, and its peak RAM
    is measured. `callback(run, event)` is called in this process, under any launcher.
    """
    request = RunOptions.load(**options)
    wanted = setups(request)
    if not request.dry_run:
        require_launchable(wanted, request, isolate=isolate)
    jobs = in_order(plan(wanted, prepare=not request.dry_run).values())
    if all(job.spec.fingerprint for job in jobs):  # a dry run may have no data to build on
        jobs = without_misfits(jobs) or jobs
    return complete(jobs, request, isolate=isolate, callback=callback)


def complete(
    jobs: Sequence[Job], request: RunOptions, *, isolate: bool, callback: Callback | None
) -> Report:
    """Train the jobs, and report on them. A dry or detached request gets their states."""
    errors = {}
    if not request.dry_run:
        try:
            errors = launch(jobs, request, isolate=isolate, callback=callback)
        finally:
            write_leaderboard(request.out, request.chosen_task)
    if request.dry_run or (request.detach and request.launcher == "slurm"):
        on_slurm = squeue.last_jobs([(job.folder, job.spec) for job in jobs])
        return Listing([*map(Job.state, jobs, on_slurm)], request.chosen_task)

    results, unfinished = [], []
    for job in jobs:
        if result := job.state().result:
            results.append(result)
        else:
            unfinished.append(Unfinished(spec=job.spec, error=errors.get(job.spec.identity)))
    return Report(results, unfinished, chosen_task=request.chosen_task)
