"""The state that a run is in: done, running, queued, failed or missing."""

from pathlib import Path
from typing import Literal, NamedTuple, get_args

from clbench.core.errors import DamagedFile
from clbench.core.identity import RunSpec
from clbench.core.results import RunResult
from clbench.storage.locks import is_locked
from clbench.storage.runs import RunFolder

State = Literal["done", "running", "queued", "failed", "missing"]
STATES: tuple[State, ...] = get_args(State)


class RunState(NamedTuple):
    state: State
    spec: RunSpec
    folder: Path
    detail: str = ""  # a failed run's error, or where another stands
    log: Path | None = None
    result: RunResult | None = None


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
        return RunState("done", result, folder.path, result=result)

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
    detail = "It will continue from its checkpoint." if folder.checkpoint.exists() else ""
    return RunState("missing", spec, folder.path, detail)
