"""`clbench check`: the contract that every method must keep."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import torch

from clbench.commands.check.checks import CHECKS, WITHOUT_TASK_ID, NotApplicable
from clbench.commands.check.patterns import Patterns
from clbench.commands.check.restart import restart
from clbench.commands.check.small_transformer import SmallTransformer
from clbench.commands.check.trial import Trial
from clbench.core.errors import UsageError, catching_exit, describe
from clbench.core.identity import SCENARIOS, grouped
from clbench.core.names import match
from clbench.engine import machine
from clbench.planning.jobs import Job, in_order, plan
from clbench.planning.request import RunOptions
from clbench.planning.setups import Setup, setups

Outcome = Literal["passed", "failed", "skipped"]


class Finding(NamedTuple):
    method: str  # followed by its scenario, outside the task scenario
    number: int
    statement: str
    outcome: Outcome
    detail: str  # what went wrong and what to change, or why the check was skipped


def check(
    methods: str | Path | Sequence[str | Path],
    *,
    set: Mapping[str, Any] | list[str] | None = None,
    device: str = "auto",
    scenario: str | None = None,
    chosen_task: int | str | Sequence[int] = 0,
) -> list[Finding]:
    """Run the checks on each method, given by name or file, in each scenario that it declares.

    The keywords are `run`'s.
    """
    with TemporaryDirectory(prefix="clbench-check-") as scratch, redirect_stdout(sys.stderr):
        options = RunOptions.load(
            methods=methods,
            set=set or {},
            device=device,
            chosen_task=chosen_task,
            dataset=Patterns,
            backbone="small_cnn",
            protocol="fast",
            seeds=1,
            threads=1,
            out=scratch,
            data_dir=scratch,
        )
        if any(isinstance(method, type) for method in options.methods):
            raise UsageError("a new process must load the method, so give its name or its file.")
        trials = [Trial(job) for job in _jobs(options, scenario)]
        with machine.reproducible(torch.device(trials[0].job.device), options.threads):
            for trial in trials:
                trial.train_reference()
            restart(trials)  # one process serves them all, since starting it costs the most
            return [finding for trial in trials for finding in _findings(trial)]


def _jobs(options: RunOptions, only: str | None) -> list[Job]:
    scenarios = [match("scenario", only, SCENARIOS)] if only else SCENARIOS
    requests = [options.model_copy(update={"scenario": scenario}) for scenario in scenarios]
    found = [s for request in requests for s in _setups(request, skip_misfits=not only)]
    found = found or _setups(options, skip_misfits=False)  # which says why it does not fit
    by_method = grouped(in_order(plan(found, prepare=False).values()), lambda job: job.spec.method)
    return [job for jobs in by_method.values() for job in jobs]


def _setups(request: RunOptions, *, skip_misfits: bool) -> list[Setup]:
    """A method that never trains its backbone gets one that counts as pretrained."""
    pretrained = request.model_copy(update={"backbone": SmallTransformer})
    frozen = [
        s for s in setups(pretrained, skip_misfits=skip_misfits) if s.method.cls.freezes_backbone
    ]
    return frozen + [
        s for s in setups(request, skip_misfits=True) if not s.method.cls.freezes_backbone
    ]


def _findings(trial: Trial) -> Iterator[Finding]:
    spec = trial.job.spec
    knows_task = spec.scenario == "task"
    method = spec.method if knows_task else f"{spec.method}, {spec.scenario} scenario"
    checks = CHECKS if knows_task else (*CHECKS, WITHOUT_TASK_ID)
    for number, (statement, find_fault, advice) in enumerate(checks, 1):
        outcome: Outcome
        if trial.error and number == 1:
            outcome, detail = "failed", f"{trial.error}\nFix this error first."
        elif trial.error:
            outcome, detail = "skipped", "It needs a run that ends."
        else:
            try:
                with catching_exit():
                    fault = find_fault(trial)
            except NotApplicable as reason:
                yield Finding(method, number, statement, "skipped", str(reason))
                continue
            except Exception as error:
                fault = describe(error)
            outcome, detail = ("failed", f"{fault}\n{advice}") if fault else ("passed", "")
        yield Finding(method, number, statement, outcome, detail)
