"""`clbench tune`: choose each method's settings on validation data, with equal budgets."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from tabulate import tabulate

from clbench.commands.tune import config_file, search
from clbench.core.errors import UsageError, log, require_extra
from clbench.core.files import require_writable, safe_name
from clbench.core.identity import SHARED_SETTINGS
from clbench.core.settings import Between
from clbench.core.text import assignments, counted, printable
from clbench.launchers.launch import launch, require_launchable
from clbench.launchers.trackers import Callback
from clbench.planning.jobs import Job, in_order, plan
from clbench.planning.request import FROM_FILE, FROM_FLAG, NOT_FOR_TRIALS, TuneOptions
from clbench.planning.setups import Setup, axes_by_method, section, setups
from clbench.storage.runs import TRIALS, read_result

DEFAULT_TRIALS = 20


class Trial(NamedTuple):
    method: str
    settings: dict[str, Any]  # of the options that were searched
    validation_accuracy: float | None  # after the last task, averaged over tasks and seeds
    error: str | None


@dataclass(frozen=True, repr=False)
class Tuning:
    trials: list[Trial]
    config: Path | None  # for `run --config`. None if no trial finished

    @property
    def best(self) -> dict[str, Trial]:
        """By method. A tie goes to the earlier trial."""
        scored = [trial for trial in self.trials if trial.validation_accuracy is not None]
        return {
            method: max(
                (trial for trial in scored if trial.method == method),
                key=lambda trial: round(trial.validation_accuracy or 0, 9),
            )
            for method in dict.fromkeys(trial.method for trial in scored)
        }

    def render(self) -> str:
        best, rows = self.best, []
        for trial in self.trials:
            settings = assignments(trial.settings)
            score = "" if trial.validation_accuracy is None else f"{trial.validation_accuracy:.2f}"
            remark = f"failed: {trial.error}" if trial.error else ""
            remark = "chosen" if best.get(trial.method) is trial else remark
            rows.append([printable(cell) for cell in (trial.method, settings, score, remark)])
        header = ["Method", "Settings", "Validation ACC", ""]
        table = tabulate(rows, header, colalign=["left", "left", "right"], disable_numparse=True)
        if not self.config:
            return f"{table}\n\nNo trial finished, so nothing was chosen.\n"
        command = f"clbench run --config {shlex.quote(str(self.config))}"
        return f"{table}\n\nTrain with the chosen settings: {command}\n"

    __repr__ = render


def tune(*, isolate: bool = False, callback: Callback | None = None, **options: Any) -> Tuning:
    """Try settings for each method, and write the best as a config file for `run`.

    The keywords are the options of `clbench tune`; the rest is as for `run`.
    """
    if refused := [key for key in NOT_FOR_TRIALS if options.get(key)]:
        raise UsageError(f"tune has no option {refused[0]}.")
    given = TuneOptions.load(**options)
    require_extra("tune", "tune", "optuna", "tomlkit")
    for_trials = given.model_copy(update={"out": given.out / TRIALS, **NOT_FOR_TRIALS})
    bases = setups(for_trials)
    if len({base.method.name for base in bases}) < len(bases):
        raise UsageError("tune takes one dataset and one value for each setting. Use --grid.")
    if not bases[0].testbed.benchmark.has_validation:
        raise UsageError(
            "tune ranks trials on validation data. Give data.validation a share above 0."
        )
    spaces, budget = _spaces(bases, given)
    path = given.output or given.out / f"tuned-{safe_name(bases[0].testbed.dataset.name)}.toml"
    if path.is_dir():
        raise UsageError(f"--output {path} is a folder. Name a file.")
    require_launchable(bases, for_trials, isolate=isolate)
    require_writable(path.parent)

    searches = [(search.adaptive if s and not _size(s) else search.grid)(s, budget) for s in spaces]
    rounds = {index: next(each) for index, each in enumerate(searches)}
    trials: list[list[Trial]] = [[] for _ in bases]
    while rounds:
        tried = {i: [bases[i].changed(point, "tuning") for point in rounds[i]] for i in rounds}
        jobs = plan([setup for each in tried.values() for setup in each], prepare=True)
        errors = launch(in_order(jobs.values()), for_trials, isolate=isolate, callback=callback)
        rounds = {}
        for index, variants in tried.items():
            scored = [_score(jobs[variant], spaces[index], errors) for variant in variants]
            trials[index] += scored
            with suppress(StopIteration):
                rounds[index] = searches[index].send([t.validation_accuracy for t in scored])

    tuning = Tuning([trial for each in trials for trial in each], path)
    if not tuning.best:
        return Tuning(tuning.trials, None)
    _write_config(path, tuning, bases, given)
    return tuning


def _spaces(bases: Sequence[Setup], options: TuneOptions) -> tuple[list[search.Space], int]:
    """Each method's search space, and the number of trials that each gets."""
    for key in options.grid:
        if key.lower().startswith(SHARED_SETTINGS):
            raise UsageError(f"{key} cannot be tuned: all methods share the data and the network.")
    grids = axes_by_method(options.axes, [base.method for base in bases])
    spaces = [grids[base.method.name] or _declared(base) for base in bases]
    budget = options.trials or max(_size(grid) for grid in grids.values()) or DEFAULT_TRIALS
    for base, space in zip(bases, spaces, strict=True):
        for point in next(search.grid(_corners(space), budget)):
            base.changed(point, "tuning")  # refuses a value out of range before any training
        if 0 < _size(space) < budget:
            fewer = counted(_size(space), "combination")
            log.warning("%s has only %s to try, not %d.", base.method.name, fewer, budget)
    return spaces, budget


def _declared(base: Setup) -> search.Space:
    """The method's own search space, less what the user fixed."""
    name, sources = base.method.name, base.options.sources
    space = {
        key: values
        for key, values in base.method.cls.search_space.items()
        if sources.get(key) not in (FROM_FILE, FROM_FLAG)
    }
    if not space and sources:  # a method with no options has one trial
        why = "all its options are set" if base.method.cls.search_space else "it declares none"
        raise UsageError(f"{name} has no search space: {why}. Give one with --grid KEY=A,B,C.")
    for key, values in space.items():
        if isinstance(values, Between):
            usable = values.low <= values.high and (values.low > 0 or not values.log)
        else:
            usable = isinstance(values, list | tuple | range) and len(values) > 0
        if not usable or key not in sources:
            raise UsageError(f"the search space of {name} cannot use {key}: {values!r}.")
    return space


def _corners(space: search.Space) -> search.Space:
    return {key: (v.low, v.high) if isinstance(v, Between) else v for key, v in space.items()}


def _size(space: search.Space) -> int:
    """The number of combinations, or 0 if they cannot be counted."""
    return prod(0 if isinstance(v, Between) else len(v) for v in space.values()) if space else 0


def _score(jobs: Sequence[Job], space: search.Space, errors: dict[str, str]) -> Trial:
    name, settings = jobs[0].spec.method, {key: jobs[0].settings[key] for key in space}
    if failures := [errors[job.spec.identity] for job in jobs if job.spec.identity in errors]:
        return Trial(name, settings, None, failures[0])
    rows = [read_result(job.folder.result).validation_accuracy[-1] for job in jobs]
    return Trial(name, settings, fmean(v for row in rows for v in row if v is not None), None)


def _write_config(path: Path, tuning: Tuning, bases: Sequence[Setup], options: TuneOptions) -> None:
    tasks = f"the first {counted(options.tasks, 'task')}" if options.tasks else "all tasks"
    choices, shared = [], {}
    for base in bases:
        name, reference = base.method.name, base.method.reference
        if not (best := tuning.best.get(name)):
            continue
        values = base.values()
        given = {k: values[k] for k, by in base.sources.items() if by in (FROM_FILE, FROM_FLAG)}
        shared = {key: value for key, value in given.items() if "." in key}
        trials = counted(sum(trial.method == name for trial in tuning.trials), "trial")
        remark = (
            f"best of {trials}: validation ACC {best.validation_accuracy:.2f}"
            f" on {tasks}, seeds {options.all_seeds}"
        )
        choices.append(
            config_file.Choice(
                name,
                reference if isinstance(reference, str) else None,
                section(given) | best.settings,
                dict.fromkeys(best.settings, remark),
            )
        )
    dataset = bases[0].testbed.dataset.reference
    conditions: dict[str, Any] = {"dataset": [dataset]} if isinstance(dataset, str) else {}
    if options.backbone and isinstance(network := bases[0].testbed.backbone.reference, str):
        conditions["backbone"] = network
    conditions |= options.model_dump(include=config_file.OPTIONS - {"dataset", "backbone"})
    config_file.write(path, conditions, shared, choices)
