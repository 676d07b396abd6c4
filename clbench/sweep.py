"""`clbench run`: train whatever is missing of methods × datasets × seeds."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from clbench import machine
from clbench.errors import UsageError, describe
from clbench.files import require_writable
from clbench.launchers import local
from clbench.launchers.worker import is_done
from clbench.options import RunOptions
from clbench.planning import Job, plan
from clbench.progress import Progress
from clbench.reporting import Report, write_leaderboard
from clbench.runner import Run
from clbench.spec import Event
from clbench.store import Unfinished, read_result

log = logging.getLogger("clbench")


def run(*, isolate: bool = False, **options: Any) -> Report:
    """Train the runs that have no stored result, and return a report of all that were asked for.

    The keywords are the options of `clbench run`; `set` can be a dict, and a method or dataset a
    class. With `isolate`, each run gets a process of its own, and its peak RAM is measured.
    """
    resolved = RunOptions.load(**options)
    if resolved.dry_run:
        return _report(plan(resolved), {}, resolved)
    plan(resolved)  # bad options leave no folder behind
    require_writable(resolved.out)
    jobs = plan(resolved, prepare=True)
    errors = execute(jobs, isolate=isolate)
    write_leaderboard(resolved.out, resolved.chosen_task)
    return _report(jobs, errors, resolved)


def execute(jobs: Sequence[Job], *, isolate: bool) -> dict[str, str]:
    """Train the jobs that are not done. Returns the error of each that failed, by identity."""
    missing = [job for job in jobs if not is_done(job)]
    if len(missing) < len(jobs):
        log.info("%d of %d runs are already done.", len(jobs) - len(missing), len(jobs))
    _refuse_misfits(missing)
    if any(job.spec.precision == "bf16" and job.device == "cpu" for job in missing):
        machine.warn_if_bf16_is_emulated()
    for job in missing:
        job.folder.mark_unfinished(job.spec)

    errors = {}
    with Progress(missing) as show:

        def observe(job: Job, event: Event) -> None:
            show(job, event)
            if event["kind"] == "failed":
                errors[job.spec.identity] = event["error"]

        (local.in_own_processes if isolate else local.in_this_process)(missing, observe)
    return errors


def _refuse_misfits(jobs: Sequence[Job]) -> None:
    """Build each method on its network once, so that one that refuses it does so up front."""
    for job in {job.spec.group: job for job in jobs}.values():
        try:
            with machine.reproducible(torch.device("cpu"), job.threads):
                Run(replace(job, device="cpu"))
        except Exception as error:
            spec = job.spec
            raise UsageError(f"{spec.method} on {spec.backbone}: {describe(error)}") from error


def _report(jobs: Sequence[Job], errors: dict[str, str], options: RunOptions) -> Report:
    results, unfinished = [], []
    for job in jobs:
        error = errors.get(job.spec.identity)
        if error is None and job.folder.result.exists():
            results.append(read_result(job.folder.result))
        else:
            unfinished.append(Unfinished(spec=job.spec, error=error))
    return Report(results, unfinished, chosen_task=options.chosen_task)
