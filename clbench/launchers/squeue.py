"""Asking Slurm about the jobs that we submitted. It needs no accounting database."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clbench.core.errors import UsageError
from clbench.core.identity import RunSpec
from clbench.storage.runs import ArrayTask, RunFolder
from clbench.storage.states import State

_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
# The reasons for waiting that no other job's end removes.
_LASTING = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|PerJob|Max\w+PerNode|QOSMin|NotAllowed|Invalid"
    r"|BadConstraints|NeverSatisfied"
)


class SlurmError(UsageError):
    """A Slurm command failed."""


class SlurmJob(NamedTuple):
    id: str
    state: str
    reason: str

    @property
    def alive(self) -> bool:
        return self.state not in _ENDED

    @property
    def array(self) -> str:
        return self.id.partition("_")[0]

    @property
    def remedy(self) -> str:
        """What to do about a job that will not start by itself. Empty for any other."""
        if self.state != "PENDING" or not _LASTING.search(self.reason):
            return ""
        return (
            f"Slurm will not start it as it is: run `scancel {self.array}`, and repeat the command"
            " with other --slurm options."
        )


def is_installed() -> bool:
    return all(map(shutil.which, ("sbatch", "squeue", "scontrol", "srun")))


def look_up(array_tasks: Iterable[ArrayTask | None]) -> dict[ArrayTask, SlurmJob]:
    """The jobs that Slurm still knows. It forgets one some minutes after its end."""
    arrays = sorted({task.array for task in array_tasks if task})
    if not arrays or not is_installed():
        return {}
    flags = "--all", "--array", "--noheader", "--states=all", "--format=%j|%K|%i|%T|%r"
    lines = ask("squeue", *flags, f"--name={','.join(arrays)}").splitlines()
    rows = (line.split("|", 4) for line in lines if "|" in line)  # SLURM_CLUSTERS adds headings
    return {
        ArrayTask(array=array, index=int(index) if index.isdecimal() else 0): SlurmJob(*job)
        for array, index, *job in rows
    }


def last_jobs(runs: Sequence[tuple[RunFolder, RunSpec]]) -> list[tuple[State, str] | None]:
    """The state of each run's last job, as `state_of` takes it. None where there is no such job."""
    tasks = [folder.mark(spec).array_task for folder, spec in runs]
    known, has_slurm = look_up(tasks), is_installed()
    return [described(known.get(task)) if task and has_slurm else None for task in tasks]


def described(job: SlurmJob | None) -> tuple[State, str]:
    """What a job's state means for a run that has no result."""
    if job is None:
        return "failed", "its Slurm job ended with no result."
    if not job.alive:
        return "failed", f"its Slurm job ended as {job.state} with no result."
    reason = "" if job.reason == "None" else f" ({job.reason})"
    state: State = "running" if job.state in ("RUNNING", "COMPLETING") else "queued"
    return state, f"Slurm job {job.id}{reason}. {job.remedy}".strip()


def ask(*command: str) -> str:
    # A user's own SQUEUE_PARTITION and the like would hide jobs.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, text=True, env=environment)
    if answer.returncode:
        raise SlurmError(f"{command[0]} failed: {answer.stderr.strip()}")
    return answer.stdout
