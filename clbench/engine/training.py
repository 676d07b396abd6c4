"""Training a job to its end: from its checkpoint if it has one, to its stored result."""

import time

import torch

from clbench.api.backbone import digest
from clbench.core.errors import RunError, catching_exit, log
from clbench.core.results import Event, RunResult
from clbench.engine import machine
from clbench.engine.model import configured, save_model
from clbench.engine.task_loop import Listener, Run
from clbench.planning import registry
from clbench.planning.devices import choose_device
from clbench.planning.jobs import Job
from clbench.storage import checkpoint
from clbench.storage.locks import DeviceLog


class _Checkpoints:
    """One after each task, except that a long sequence saves its quick tasks several at a time.

    Each checkpoint holds all tasks so far, so their cost would grow with the square of the tasks.
    """

    ALWAYS_SAVED_TASKS = 10
    MOST_UNSAVED_SECONDS = 10
    WORK_FOR_EACH_SAVE = 30

    def __init__(self, run: Run) -> None:
        self.run, self.due = run, 0.0

    def after_task(self) -> None:
        started = time.monotonic()
        if self.run.learned > self.ALWAYS_SAVED_TASKS and started < self.due:
            return
        checkpoint.save(self.run.job.folder.checkpoint, self.run.snapshot())
        pause = self.WORK_FOR_EACH_SAVE * (time.monotonic() - started)
        self.due = time.monotonic() + min(pause, self.MOST_UNSAVED_SECONDS)


def train(job: Job, listen: Listener, *, own_process: bool = False) -> RunResult:
    """Train what is missing of a run, and store its result."""
    device = torch.device(job.device)
    device_log = DeviceLog(job.folder.out, machine.device_id(device))

    def relay(event: Event) -> None:
        device_log.sign()
        listen(event)

    deterministic = job.settings["backbone.deterministic"]
    with machine.reproducible(device, job.threads, deterministic=deterministic), catching_exit():
        choose_device(job.device)  # a cluster's node may differ from the one that planned
        run = Run(job, relay, own_process)
        _require_as_planned(run, own_process)
        run.resume()
        listen({"kind": "started", "task": run.learned})
        checkpoints = _Checkpoints(run)
        while not run.finished:
            device_log.sign()
            run.advance()
            device_log.sign()
            run.history.shared_device |= device_log.shared
            checkpoints.after_task()
            listen(run.progress())
        result = run.result()
        if job.keep_model:
            run.make_independent_of_the_batch()
            save_model(run.model, job.folder.model, run.benchmark.conversion())
    _store(job, result)
    return result


def _require_as_planned(run: Run, own_process: bool) -> None:
    job, spec = run.job, run.spec
    backbone = registry.backbone(job.backbone)
    trunk = (run.model.encoder or run.method.network).trunk
    weights = spec.weights_digest and digest(trunk.state_dict())
    if weights != spec.weights_digest:  # as for a trunk that is resized, or only partly loaded
        weights = configured(backbone, spec).weights_digest(run.benchmark.shape, download=True)
    if weights != spec.weights_digest:
        raise RunError(
            "its pretrained weights changed after the command began. Repeat the command."
        )
    # A class that was handed over in this process is the very one that was planned.
    if own_process or not isinstance(job.method, type):
        found = registry.method(job.method), registry.dataset(job.dataset)
        if registry.source_hash(*found, backbone) != spec.source_hash:
            raise RunError("its code changed after the command began. Repeat the command.")


def _store(job: Job, result: RunResult) -> None:
    """A run that was trained again for its model leaves its first result in place."""
    first = job.folder.result_of(job.spec)
    if first is None:
        job.folder.finish(result)
        return
    job.folder.tidy()
    if first.accuracy != result.accuracy:
        log.warning(
            "The model of %s has an ACC of %s. Its stored result, of %s, stays.",
            *(job.spec.label, result.summary, first.summary),
        )
