"""Training the jobs that are not done, on the launcher that the request names."""

import pickle
import sys
from collections.abc import Sequence
from dataclasses import replace

import torch

from clbench import kernels
from clbench.core.errors import UsageError, blaming, log, require_extra
from clbench.core.files import require_writable
from clbench.core.results import Event
from clbench.engine import machine
from clbench.engine.task_loop import Run
from clbench.launchers import local, slurm, squeue
from clbench.launchers.progress import FOR_THE_DISPLAY, Progress
from clbench.launchers.trackers import Callback, guarded
from clbench.launchers.worker import Observer
from clbench.planning.devices import place
from clbench.planning.jobs import Job
from clbench.planning.request import RunOptions
from clbench.planning.setups import Setup
from clbench.storage.locks import WHOLE_FOLDER, is_locked, living_command, lock
from clbench.storage.runs import keep_sources


def require_launchable(setups: Sequence[Setup], request: RunOptions, *, isolate: bool) -> None:
    """Refuse what would fail at launch, before any data is downloaded or any folder is made."""
    slots = place(request).slots
    if request.tensorboard:
        require_extra("--tensorboard", "tensorboard", "tensorboard")
    if request.launcher == "slurm":
        slurm.require()
    if request.launcher == "slurm" or isolate or len(slots) > 1:
        for given in {f.reference for s in setups for f in s.plugins}:
            if isinstance(given, type) and not _is_importable(given, request):
                raise UsageError(
                    f"another process cannot import {given.__name__}. Define it in a module,"
                    " or train in this process: with the local launcher, one job and no `isolate`."
                )
    require_writable(request.out)


def without_misfits(jobs: Sequence[Job]) -> list[Job]:
    """Leave out, and name, each method that came with `all` and refuses its network."""
    misfits = set()
    for job in {j.spec.group: j for j in jobs if not j.is_named and not j.is_done}.values():
        try:
            _require_usable_network(job)
        except UsageError as reason:
            log.warning("Left out %s", reason)
            misfits.add(job.spec.group)
    return [job for job in jobs if job.spec.group not in misfits]


def launch(
    jobs: Sequence[Job], request: RunOptions, *, isolate: bool, callback: Callback | None
) -> dict[str, str]:
    """Train the jobs that are not done. Returns the error of each that failed, by identity."""
    missing = []
    for job in jobs:
        if not job.is_done:
            missing.append(job)
        elif job.folder.unfinished.exists() and not is_locked(job.folder.out, job.spec.identity):
            job.folder.tidy()  # a kill left its checkpoint beside its result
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
        if tell and event["kind"] not in FOR_THE_DISPLAY:
            tell(job.spec, event)

    try:
        for job in {job.spec.group: job for job in missing}.values():
            _require_usable_network(job)
            keep_sources(job.folder.out, job.spec, job.sources)
        with Progress(missing) as show:
            if request.launcher == "slurm":
                _on_slurm(missing, request, observe)
            else:
                _on_this_machine(missing, request, observe, isolate)
    except (KeyboardInterrupt, SystemExit):
        log.warning("Interrupted. Finished tasks are kept: repeat the command to continue.")
        if request.launcher == "slurm":
            log.warning("Submitted Slurm jobs go on.")
        raise
    return errors


def _on_slurm(jobs: Sequence[Job], request: RunOptions, observe: Observer) -> None:
    with lock(request.out, WHOLE_FOLDER):
        array_tasks = slurm.submit(jobs, request)
    if not request.detach:
        slurm.follow(jobs, array_tasks, observe)


def _on_this_machine(
    jobs: Sequence[Job], request: RunOptions, observe: Observer, isolate: bool
) -> None:
    slots = place(request).slots
    if request.precision == "bf16" and slots[0] == "cpu":
        machine.warn_if_bf16_is_emulated()
    with living_command(request.out) as command:
        with lock(request.out, WHOLE_FOLDER):
            slurm_jobs = squeue.last_jobs([(job.folder, job.spec) for job in jobs])
            for job, on_slurm in zip(jobs, slurm_jobs, strict=True):
                if job.is_done:
                    continue
                if on_slurm and on_slurm[0] != "failed":
                    job.folder.mark_unfinished(job.spec, command=command)
                else:
                    job.folder.mark_unfinished(job.spec, command=command, array_task=None)
        if isolate or len(slots) > 1:
            local.in_own_processes(jobs, observe, slots)
        else:
            local.in_this_process(jobs, observe)


def _is_importable(cls: type, request: RunOptions) -> bool:
    try:
        pickle.dumps(cls)
    except (pickle.PicklingError, AttributeError):
        return False
    in_script = hasattr(sys.modules["__main__"], "__file__")
    return cls.__module__ != "__main__" or (in_script and request.launcher == "local")


def _require_usable_network(job: Job) -> None:
    """Build a method on its network, so that one that refuses it does so up front."""
    subject = f"{job.spec.method} on {job.spec.backbone}"
    with blaming(subject), machine.reproducible(torch.device("cpu")), kernels.unused():
        network = Run(replace(job, device="cpu")).method.network
        frozen = network.frozen
        if job.spec.device == "cuda" and job.settings["backbone.deterministic"] and not frozen:
            with network.probing(dropout=True):
                logits = network.forward(torch.zeros(2, *network.shape), 0)
            machine.require_deterministic_backward(logits)
