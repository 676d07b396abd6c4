"""Loading each checkpoint of the reference runs in a new process, and going on from it."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from clbench.commands.check import digests
from clbench.commands.check.digests import Digests
from clbench.commands.check.trial import Trial
from clbench.core.errors import describe
from clbench.engine import machine
from clbench.engine.task_loop import Run
from clbench.planning.jobs import Job


def restart(trials: Sequence[Trial]) -> None:
    """Set the `restart_fault` of each trial that does not go on as its unbroken run did."""
    trials = [trial for trial in trials if not (trial.error or trial.restart_fault)]
    if not trials:
        return
    # Not multiprocessing, which would run the caller's script again.
    process = subprocess.run(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        input=pickle.dumps([(_verdict(t), t.saved, t.after_testing) for t in trials]),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    last_words = "".join(process.stderr.decode(errors="replace").splitlines()[-1:])
    for trial in trials:
        if _verdict(trial).exists():
            trial.restart_fault = _verdict(trial).read_text(encoding="utf-8") or None
        else:
            trial.restart_fault = f"The process ended with {process.returncode}. {last_words}"


def serve() -> None:
    for verdict, jobs, expected in pickle.load(sys.stdin.buffer):
        try:
            with machine.reproducible(torch.device(jobs[0].device), jobs[0].threads):
                fault = _first_fault(jobs, expected)
        except Exception as error:
            fault = f"After loading: {describe(error)}"
        verdict.write_text(fault, encoding="utf-8")


def _first_fault(jobs: Sequence[Job], expected: Sequence[Digests]) -> str:
    # The last comes first, so that no earlier task has left anything in this process.
    for step, job in reversed(list(enumerate(jobs))):
        run = Run(job)
        run.resume()
        when = f"Loaded after task {run.learned - 1}"
        if name := digests.difference(expected[step], digests.of_everything(run)):
            return f"{when}, it differs in {name}."
        if not run.finished:
            run.advance()
            if name := digests.difference(expected[step + 1], digests.of_everything(run)):
                return f"{when} and trained on the next, it differs in {name}."
    return ""


def _verdict(trial: Trial) -> Path:
    return trial.job.folder.path / "restart.txt"
