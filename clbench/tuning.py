"""`clbench tune`: choose each method's settings on validation data, with equal budgets."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from tabulate import tabulate

from clbench import extras, search, sweep, tuned_file
from clbench.errors import UsageError
from clbench.files import require_writable, safe_name
from clbench.options import FROM_FILE, FROM_FLAG, NOT_FOR_TRIALS, TuneOptions
from clbench.phrases import assignments, counted, printable
from clbench.planning import Job, plan
from clbench.settings import Between
from clbench.setups import Setup, axes_by_method, section, setups
from clbench.store import TRIALS, read_result
from clbench.watching import Callback

DEFAULT_TRIALS = 20
log = logging.getLogger("clbench")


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
    extras.require("tune", "tune", "optuna", "tomlkit")
    bases = setups(given)
    if len({base.method.name for base in bases}) < len(bases):
        raise UsageError("tune takes one dataset and one value for each setting. Use --grid.")
    spaces, budget = _spaces(bases, given)
    path = given.output or given.out / f"tuned-{safe_name(bases[0].dataset.name)}.toml"
    if path.is_dir():
        raise UsageError(f"--output {path} is a folder. Name a file.")
    for_trials = given.model_copy(update={"out": given.out / TRIALS, **NOT_FOR_TRIALS})
    sweep.require_launchable(plan(for_trials), for_trials, isolate=isolate)
    require_writable(path.parent)

    searches = [(search.grid if _size(s) else search.adaptive)(s, budget) for s in spaces]
    rounds = {index: next(each) for index, each in enumerate(searches)}
    trials: list[list[Trial]] = [[] for _ in bases]
    while rounds:
        tried = {i: [bases[i].changed(point) for point in points] for i, points in rounds.items()}
        jobs = plan(for_trials, prepare=True, only=[s for each in tried.values() for s in each])
        errors = sweep.execute(jobs, for_trials, isolate=isolate, callback=callback)
        rounds = {}
        for index, variants in tried.items():
            scored = [_score(variant, spaces[index], jobs, errors) for variant in variants]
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
        if key.lower().startswith(("data.", "backbone.")):
            raise UsageError(f"{key} cannot be tuned: all methods share the data and the network.")
    grids = axes_by_method(options.axes, [base.method for base in bases])
    spaces = [grids[base.method.name] or _declared(base) for base in bases]
    budget = options.trials or max(_size(grid) for grid in grids.values()) or DEFAULT_TRIALS
    for base, space in zip(bases, spaces, strict=True):
        for point in next(search.grid(_corners(space), budget)):
            base.changed(point)  # refuses a value that is out of range, before any training
        if 0 < _size(space) < budget:
            fewer = counted(_size(space), "combination")
            log.warning("%s has only %s to try, not %d.", base.method.name, fewer, budget)
    return spaces, budget


def _declared(base: Setup) -> search.Space:
    """The method's own search space, less what the user fixed."""
    name, sources = base.method.name, base.resolved[""].sources
    space = {
        key: values
        for key, values in base.method.cls.search_space.items()
        if sources.get(key) not in (FROM_FILE, FROM_FLAG)
    }
    if not space:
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


def _score(setup: Setup, space: search.Space, jobs: Sequence[Job], errors: dict[str, str]) -> Trial:
    name, values = setup.method.name, setup.values()
    own = [job for job in jobs if job.spec.method == name and job.settings == values]
    settings = {key: values[key] for key in space}
    if failures := [errors[job.spec.identity] for job in own if job.spec.identity in errors]:
        return Trial(name, settings, None, failures[0])
    rows = [read_result(job.folder.result).validation_accuracy[-1] for job in own]
    return Trial(name, settings, fmean(v for row in rows for v in row if v is not None), None)


def _write_config(path: Path, tuning: Tuning, bases: Sequence[Setup], options: TuneOptions) -> None:
    tasks = f"the first {counted(options.tasks, 'task')}" if options.tasks else "all tasks"
    choices, shared = [], {}
    for base in bases:
        name, reference = base.method.name, base.method.reference
        if not (best := tuning.best.get(name)):
            continue
        values = base.values()
        given = {
            prefix + key: values[prefix + key]
            for prefix, part in base.resolved.items()
            for key, source in part.sources.items()
            if source in (FROM_FILE, FROM_FLAG)
        }
        shared = {key: value for key, value in given.items() if "." in key}
        trials = counted(sum(trial.method == name for trial in tuning.trials), "trial")
        remark = (
            f"best of {trials}: validation ACC {best.validation_accuracy:.2f}"
            f" on {tasks}, seeds {options.all_seeds}"
        )
        choices.append(
            tuned_file.Choice(
                name,
                reference if isinstance(reference, str) else None,
                section(given) | best.settings,
                dict.fromkeys(best.settings, remark),
            )
        )
    dataset = bases[0].dataset.reference
    conditions = {"dataset": [dataset]} if isinstance(dataset, str) else {}
    fields = {"protocol", "backbone", "chosen_task", "precision"}
    conditions |= options.model_dump(include=fields, exclude_none=True)
    tuned_file.write(path, conditions, shared, choices)
