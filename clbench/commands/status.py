"""`clbench status`: which runs are done, running, queued, failed or missing."""

from pathlib import Path

from clbench.core.errors import UsageError
from clbench.launchers import squeue
from clbench.reporting.status import Status
from clbench.storage.runs import TRIALS, RunFolder, read_folder
from clbench.storage.states import RunState, state_of


def status(out: str | Path = "results") -> Status:
    """The state of every run that was asked for in the folder `out`, tuning trials included."""
    out = Path(out).expanduser()
    states = []
    for root in (out, out / TRIALS):
        results, unfinished = read_folder(root)
        states += [RunState("done", r, RunFolder.of(root, r).path, result=r) for r in results]
        waiting = [(RunFolder.of(root, mark.spec), mark.spec) for mark in unfinished]
        for run, on_slurm in zip(waiting, squeue.last_jobs(waiting), strict=True):
            states.append(state_of(*run, on_slurm=on_slurm))
    if not states:
        raise UsageError(f"no runs in {out}{'' if out.is_dir() else ', which is not a folder'}.")
    return Status(states)
