"""`clbench status`: which runs are done, running, queued, failed or missing."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from tabulate import tabulate

from clbench import store
from clbench.claims import is_claimed
from clbench.errors import UsageError
from clbench.launchers import squeue
from clbench.phrases import counted, printable
from clbench.reporting.boards import variants_by_group
from clbench.spec import RunSpec
from clbench.store import RunFolder

State = Literal["done", "running", "queued", "failed", "missing"]
STATES: tuple[State, ...] = get_args(State)
log = logging.getLogger("clbench")


class RunState(NamedTuple):
    state: State
    spec: RunSpec
    folder: Path
    detail: str = ""  # a failed run's error, or where another stands
    log: Path | None = None


@dataclass(frozen=True, repr=False)
class Status:
    runs: list[RunState]

    @property
    def counts(self) -> dict[State, int]:
        counts = Counter(run.state for run in self.runs)
        return {state: counts[state] for state in STATES if counts[state]}

    def render(self) -> str:
        """A line for each run, with those that need attention last, above the totals."""
        variant = variants_by_group(run.spec for run in self.runs)
        rows = [
            {
                "State": state,
                "Method": f"{spec.method} (trial)" if _is_trial(folder) else spec.method,
                "Dataset": spec.dataset,
                "Protocol": spec.protocol,
                "Seed": str(spec.seed),
                "Variant": variant[spec.group],
                "Detail": f"{detail} Log: {log_file}" if log_file else detail,
            }
            for state, spec, folder, detail, log_file in sorted(self.runs, key=_order)
        ]
        shown = [key for key in rows[0] if any(row[key] for row in rows)] if rows else []
        body = [[printable(row[key]) for key in shown] for row in rows]
        totals = ", ".join(f"{count} {state}" for state, count in self.counts.items())
        table = tabulate(body, shown, disable_numparse=True)
        return f"{table}\n\n{counted(len(rows), 'run')}: {totals}.\n"

    __repr__ = render


def status(out: str | Path = "results") -> Status:
    """The state of every run that was asked for in the folder `out`, tuning trials included."""
    out = Path(out).expanduser()
    done, waiting = [], []
    for root in (out, out / store.TRIALS):
        for path in {file.parent for file in (root / "runs").glob("*/*/*/*/*.json")}:
            folder, mark = RunFolder(path), None
            try:
                with suppress(FileNotFoundError):  # read first, as a result can replace it any time
                    mark = store.read_unfinished(folder.unfinished)
                if folder.result.exists():
                    done.append(RunState("done", store.read_result(folder.result), path))
                    continue
            except UsageError as problem:
                log.warning("Skipped: %s", problem)
            if mark:
                waiting.append((folder, mark.spec))
    if not done and not waiting:
        raise UsageError(f"no runs in {out}{'' if out.is_dir() else ', which is not a folder'}.")
    return Status([*done, *survey(waiting)])


def survey(runs: Sequence[tuple[RunFolder, RunSpec]]) -> Iterator[RunState]:
    """The states of runs that had no result when last seen."""
    marks = [folder.mark(spec) for folder, spec in runs]
    listed = squeue.look_up(mark.ticket for mark in marks)
    has_slurm, command_lives = squeue.is_installed(), cache(is_claimed)
    for (folder, spec), mark in zip(runs, marks, strict=True):
        job = listed.get(mark.ticket) if mark.ticket else None
        slurm_log = folder.slurm_log(mark.ticket) if mark.ticket else None
        logs = [path for path in (folder.error_log, slurm_log) if path and path.exists()]
        state: State
        detail, log_file = "", None
        if job and job.alive and not mark.error:
            state = "running" if job.state in ("RUNNING", "COMPLETING") else "queued"
            reason = "" if job.reason == "None" else f" ({job.reason})"
            detail, log_file = f"Slurm job {job.id}{reason}. {job.remedy}".strip(), slurm_log
        elif is_claimed(folder.out, spec.identity):
            state = "running"
        elif mark.error:
            state, detail, log_file = "failed", mark.error, next(iter(logs), None)
        elif (mark.command or mark.ticket) and not folder.unfinished.exists():
            state = "done"  # while we looked
        elif mark.command and command_lives(folder.out, mark.command):
            state = "queued"
        elif mark.ticket and has_slurm:
            state, detail, log_file = "failed", squeue.lost(job), slurm_log
        else:
            state = "missing"
            if folder.checkpoint.exists():
                detail = "It will continue from its checkpoint."
        yield RunState(state, spec, folder.path, detail, log_file)


def _is_trial(folder: Path) -> bool:
    return RunFolder(folder).out.name == store.TRIALS


def _order(run: RunState) -> tuple[object, ...]:
    return STATES.index(run.state), run.folder.parent, run.spec.seed
