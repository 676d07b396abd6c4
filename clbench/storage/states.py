"""The state that a run is in: done, running, queued, failed or missing."""

from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from clbench.core.errors import DamagedFile
from clbench.core.identity import RunSpec
from clbench.core.results import RunResult
from clbench.storage.locks import is_locked
from clbench.storage.runs import RunFolder, Unfinished

State = Literal["done", "running", "queued", "failed", "missing"]
STATES: tuple[State, ...] = get_args(State)


class RunState(NamedTuple):
    state: State
    spec: RunSpec
    folder: Path
    detail: str = ""  # a failed run's error, or where another stands
    log: Path | None = None
    result: RunResult | None = None
    date: datetime | None = None  # when it finished or, if it has not, when it last began

    @classmethod
    def done(cls, folder: RunFolder, result: RunResult) -> "RunState":
        return cls("done", result, folder.path, result=result, date=result.finished_at)


def state_of(
    folder: RunFolder,
    spec: RunSpec,
    *,
    needs_model: bool = False,
    on_slurm: tuple[State, str] | None = None,
) -> RunState:
    """`on_slurm` is the state of the run's last Slurm job, with a description of it."""
    mark = folder.mark(spec)  # first, since a result can take its place at any time
    try:
        result = folder.result_of(spec)
    except DamagedFile:
        result = None
    if result and (folder.model.exists() or not needs_model):
        return RunState.done(folder, result)
    return _of_unfinished(folder, mark, spec, on_slurm)._replace(date=mark.started_at)


def _of_unfinished(
    folder: RunFolder, mark: Unfinished, spec: RunSpec, on_slurm: tuple[State, str] | None
) -> RunState:
    slurm_log = folder.slurm_log(mark.array_task) if mark.array_task else None
    if on_slurm and on_slurm[0] != "failed" and not mark.error:
        return RunState(on_slurm[0], spec, folder.path, on_slurm[1], slurm_log)
    if is_locked(folder.out, spec.identity):
        return RunState("running", spec, folder.path)
    if mark.error:
        logs = (path for path in (folder.error_log, slurm_log) if path and path.exists())
        return RunState("failed", spec, folder.path, mark.error, next(logs, None))
    if mark.command and is_locked(folder.out, mark.command):
        return RunState("queued", spec, folder.path)
    if on_slurm:
        return RunState("failed", spec, folder.path, on_slurm[1], slurm_log)
    if folder.checkpoint.exists():
        detail = "Stopped. It will continue from its checkpoint."
    elif folder.result.exists():
        detail = "It will be trained again."
    else:
        detail = "Stopped in its first task." if mark.started_at else "Never started."
    return RunState("missing", spec, folder.path, detail)
