"""`clbench run`: train whatever is missing of methods × datasets × seeds."""

import logging
import pickle
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from clbench import extras, machine
from clbench.claims import WHOLE_FOLDER, claim, is_claimed, living_command
from clbench.errors import UsageError
from clbench.files import require_writable
from clbench.launchers import local, slurm, squeue
from clbench.launchers.worker import Observer, finished_result, is_done
from clbench.options import RunOptions
from clbench.placement import place
from clbench.planning import Job, plan
from clbench.plugins import blaming
from clbench.progress import Progress
from clbench.reporting import Report, write_leaderboard
from clbench.runner import Run
from clbench.spec import Event, RunResult
from clbench.states import RunState, Status, survey
from clbench.store import Unfinished
from clbench.watching import Callback, guarded

log = logging.getLogger("clbench")


class Listing(Report):
    """What a dry or detached run returns: a report that shows each run's state."""

    def __init__(self, jobs: Sequence[Job], chosen_task: int) -> None:
        results, unfinished = _stored(jobs, {})
        super().__init__(results, unfinished, chosen_task=chosen_task)
        folders = {job.spec.identity: job.folder for job in jobs}
        done = (RunState("done", run, folders[run.identity].path) for run in results)
        waiting = [(folders[mark.spec.identity], mark.spec) for mark in unfinished]
        self.status = Status([*done, *survey(waiting)])

    def render(self, format: str = "table", **choices: Any) -> str:
        return self.status.render() if format == "table" else super().render(format, **choices)


def run(*, isolate: bool = False, callback: Callback | None = None, **options: Any) -> Report:
    """Train the runs that have no stored result, and return a report of all that were asked for.

    The keywords are the options of `clbench run`; `set` can be a dict, and a method or dataset a
    class. With `isolate`, or several `jobs`, each run gets a process of its own, and its peak RAM
    is measured. `callback(run, event)` is called in this process, under any launcher.
    """
    resolved = RunOptions.load(**options)
    return complete([resolved], resolved, isolate=isolate, callback=callback)


def complete(
    sweeps: Sequence[RunOptions], options: RunOptions, *, isolate: bool, callback: Callback | None
) -> Report:
    """Train what `sweeps` lack. `options` say where and how."""
    jobs = plan(*sweeps)
    if options.dry_run:
        return Listing(jobs, options.chosen_task)
    require_launchable(jobs, options, isolate=isolate)  # bad options leave no folder behind
    jobs = plan(*sweeps, prepare=True)
    try:
        errors = execute(jobs, options, isolate=isolate, callback=callback)
    finally:
        _update_leaderboard(options)
    if options.detach and options.launcher == "slurm":
        return Listing(jobs, options.chosen_task)
    return Report(*_stored(jobs, errors), chosen_task=options.chosen_task)


def require_launchable(jobs: Sequence[Job], options: RunOptions, *, isolate: bool) -> None:
    """Refuse what would fail at launch, before any data is downloaded."""
    if options.tensorboard:
        extras.require("--tensorboard", "tensorboard", "tensorboard")
    if options.launcher == "slurm":
        slurm.require()
    if options.launcher == "slurm" or isolate or len(place(options).slots) > 1:
        for reference in {part for job in jobs for part in (job.method, job.dataset)}:
            if isinstance(reference, type) and not _importable(reference, options):
                raise UsageError(
                    f"another process cannot import {reference.__name__}. Define it in a module,"
                    " or train in this process: with the local launcher, one job and no `isolate`."
                )
    require_writable(options.out)


def execute(
    jobs: Sequence[Job], options: RunOptions, *, isolate: bool, callback: Callback | None = None
) -> dict[str, str]:
    """Train the jobs that are not done. Returns the error of each that failed, by identity."""
    missing = [job for job in jobs if not _settled(job)]
    if len(missing) < len(jobs):
        log.info("%d of %d runs are already done.", len(jobs) - len(missing), len(jobs))
    if not missing:
        return {}
    errors: dict[str, str] = {}
    tell = guarded(callback) if callback else None

    def observe(job: Job, event: Event) -> None:
        show(job, event)
        if event["kind"] == "failed":
            errors[job.spec.identity] = event["error"]
        if tell:
            tell(job.spec, event)

    try:
        _refuse_misfits(missing)
        with Progress(missing) as show:
            if options.launcher == "slurm":
                _on_slurm(missing, options, observe)
            else:
                _on_this_machine(missing, options, observe, isolate)
    except (KeyboardInterrupt, SystemExit):
        jobs_go_on = " Submitted Slurm jobs go on." * (options.launcher == "slurm")
        log.warning(
            "Interrupted.%s Finished tasks are kept: repeat the command to continue.", jobs_go_on
        )
        raise
    return errors


def _update_leaderboard(options: RunOptions) -> None:
    try:
        with claim(options.out, WHOLE_FOLDER):
            write_leaderboard(options.out, options.chosen_task)
    except OSError as error:  # it can be rebuilt, and the tables matter more
        log.warning("The leaderboard was not updated: %s", error)


def _on_slurm(jobs: Sequence[Job], options: RunOptions, observe: Observer) -> None:
    with claim(options.out, WHOLE_FOLDER):
        tickets = slurm.submit(jobs, options)
    if not options.detach:
        slurm.follow(jobs, tickets, observe)


def _on_this_machine(
    jobs: Sequence[Job], options: RunOptions, observe: Observer, isolate: bool
) -> None:
    slots = place(options).slots
    if options.precision == "bf16" and slots[0] == "cpu":
        machine.warn_if_bf16_is_emulated()
    with living_command(options.out) as command:
        with claim(options.out, WHOLE_FOLDER):
            tickets = [job.folder.mark(job.spec).ticket for job in jobs]
            alive = {ticket for ticket, job in squeue.look_up(tickets).items() if job.alive}
            for job, ticket in zip(jobs, tickets, strict=True):
                if not is_done(job):
                    kept = ticket if ticket in alive else None
                    job.folder.mark_unfinished(job.spec, command=command, ticket=kept)
        if isolate or len(slots) > 1:
            local.in_own_processes(jobs, observe, slots)
        else:
            local.in_this_process(jobs, observe)


def _settled(job: Job) -> bool:
    """Whether the run is done. If a kill left its checkpoint beside its result, that goes."""
    done = is_done(job)
    untidy = done and job.folder.unfinished.exists()
    if untidy and not is_claimed(job.folder.out, job.spec.identity):
        job.folder.tidy()
    return done


def _importable(cls: type, options: RunOptions) -> bool:
    try:
        pickle.dumps(cls)
    except (pickle.PicklingError, AttributeError):
        return False
    in_script = hasattr(sys.modules["__main__"], "__file__")
    return cls.__module__ != "__main__" or (in_script and options.launcher == "local")


def _refuse_misfits(jobs: Sequence[Job]) -> None:
    """Build each method on its network once, so that one that refuses it does so up front."""
    for job in {job.spec.group: job for job in jobs}.values():
        subject = f"{job.spec.method} on {job.spec.backbone}"
        with blaming(subject), machine.reproducible(torch.device("cpu")):
            network = Run(replace(job, device="cpu")).method.network
            if job.spec.device == "cuda" and job.settings["backbone.deterministic"]:
                with network.probing(dropout=True):
                    logits = network.forward(torch.zeros(2, *network.shape), 0)
                machine.require_deterministic_backward(logits)


def _stored(
    jobs: Sequence[Job], errors: dict[str, str]
) -> tuple[list[RunResult], list[Unfinished]]:
    results, unfinished = [], []
    for job in jobs:
        error = errors.get(job.spec.identity)
        if error is None and (result := finished_result(job)):
            results.append(result)
        else:
            unfinished.append(Unfinished(spec=job.spec, error=error))
    return results, unfinished
