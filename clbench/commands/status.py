"""`clbench status`: which runs are done, running, queued, failed or missing."""

from pathlib import Path

from clbench.core.errors import UsageError
from clbench.core.results import RunResult
from clbench.launchers import squeue
from clbench.reporting.status import Status
from clbench.storage.runs import TRIALS, stored_runs
from clbench.storage.states import RunState, state_of


def status(out: str | Path = "results") -> Status:
    """The state of every run that was asked for in the folder `out`, tuning trials included."""
    out = Path(out).expanduser()
    states = [*states_in(out), *states_in(out / TRIALS)]
    if not states:
        raise no_runs(out)
    return Status(states)


def states_in(out: Path) -> list[RunState]:
    states, waiting = [], []
    for folder, run in stored_runs(out):
        if isinstance(run, RunResult):
            states.append(RunState.done(folder, run))
        else:
            waiting.append((folder, run.spec))
    for (folder, spec), on_slurm in zip(waiting, squeue.last_jobs(waiting), strict=True):
        states.append(state_of(folder, spec, on_slurm=on_slurm))
    return states


def no_runs(out: Path) -> UsageError:
    return UsageError(f"no runs in {out}{'' if out.is_dir() else ', which is not a folder'}.")
