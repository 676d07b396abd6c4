"""The paper's experiments, and the runs that each one takes."""

import csv
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any

from clbench.names import spelling
from clbench.options import RunOptions
from clbench.phrases import assignment, assignments, counted, labelled
from clbench.planning import plan
from clbench.reporting.boards import grouped
from clbench.reporting.folders import match_names
from clbench.reporting.significance import Summary
from clbench.settings import Assignment, Settings, option
from clbench.spec import RunSpec

_DATA = files(__package__)


class Benchmark(Settings):
    """How the paper ran one dataset."""

    backbone: str
    tasks: int
    set: dict[str, dict[str, Any]] = option({}, "By method, the settings that differ from ours.")
    note: str = ""


class Experiment(Settings):
    title: str
    datasets: list[str]
    methods: list[str]
    metrics: list[str]
    vary: dict[str, dict[str, list[Any]]] = option({}, "By method, the values to sweep.")
    chosen_tasks: list[int] = option([0], "Each is a sweep of its own.")
    hardware: str = ""  # what the published costs were measured on
    note: str = ""


class Paper(Settings):
    citation: str
    protocol: str
    note: str
    benchmarks: dict[str, Benchmark]
    experiments: dict[str, Experiment]


PAPER = Paper(**tomllib.loads((_DATA / "experiments.toml").read_text(encoding="utf-8")))


@cache
def published(experiment: str) -> dict[tuple[str, str, str], Summary]:
    """The paper's figures, by dataset, metric and method."""
    return {
        (row["dataset"], row["metric"], row["method"]): Summary(
            float(row["mean"]), float(row["std"]) if row["std"] else None
        )
        for row in csv.DictReader((_DATA / "published.csv").read_text("utf-8").splitlines())
        if row["experiment"] == experiment
    }


@dataclass(frozen=True)
class Arm:
    """One method in one setting, over its seeds."""

    label: str  # as in published.csv
    chosen_task: int
    specs: list[RunSpec]
    departures: list[str]  # why it cannot be compared with the paper

    @property
    def first(self) -> RunSpec:
        return self.specs[0]


def sweeps(experiment: Experiment, given: RunOptions) -> Iterator[RunOptions]:
    """A sweep for each dataset and chosen task. The options `given` win over the paper's."""
    named = given.model_fields_set
    wanted = match_names("method", given.methods if "methods" in named else (), experiment.methods)
    methods = tuple(method for method in experiment.methods if not wanted or method in wanted)
    chosen_tasks = [given.chosen_task] if "chosen_task" in named else experiment.chosen_tasks
    for dataset in given.dataset if "dataset" in named else experiment.datasets:
        options = given.model_copy(update={"dataset": (dataset,), "methods": methods})
        sample = plan(options)[0].spec
        benchmark = PAPER.benchmarks.get(sample.dataset)
        presets = [experiment.vary, benchmark.set if benchmark else {}]
        settings = {
            f"{method}.{key}": value
            for preset, method in product(presets, methods)
            for key, value in preset.get(method, {}).items()
            if not any(_reaches(each, method, key) for each in given.assignments)
        }
        backbone = given.backbone or (benchmark and benchmark.backbone)
        options = options.model_copy(update={"backbone": backbone, "set": settings | given.set})
        for task in chosen_tasks:
            if task < sample.tasks:
                yield options.model_copy(update={"chosen_task": task})


def arms(experiment: Experiment, given: RunOptions, sweep: RunOptions) -> Iterator[Arm]:
    for jobs in grouped(plan(sweep), lambda job: job.spec.group).values():
        spec, settings = jobs[0].spec, jobs[0].settings
        varied = {key: settings[key] for key in experiment.vary.get(spec.method, {})}
        if len(experiment.chosen_tasks) > 1:
            varied["chosen_task"] = sweep.chosen_task
        changed = [
            assignment(key, value)
            for key, value in settings.items()
            if key not in varied and any(_reaches(a, spec.method, key) for a in given.assignments)
        ]
        yield Arm(
            labelled(spec.method, assignments(varied)),
            sweep.chosen_task,
            [job.spec for job in jobs],
            _departures(experiment, spec, sweep.chosen_task) + changed,
        )


def _reaches(given: Assignment, method: str, key: str) -> bool:
    return spelling(given.key) in (spelling(key), spelling(method + key))


def _departures(experiment: Experiment, spec: RunSpec, chosen_task: int) -> list[str]:
    if (benchmark := PAPER.benchmarks.get(spec.dataset)) is None:
        return [f"it has no figures for {spec.dataset}"]
    reasons = {
        f"the {spec.protocol} protocol": spec.protocol != PAPER.protocol,
        f"{spec.backbone} in place of {benchmark.backbone}": spec.backbone != benchmark.backbone,
        f"{counted(spec.tasks, 'task')} of {benchmark.tasks}": spec.tasks != benchmark.tasks,
        f"chosen task {chosen_task}": chosen_task not in experiment.chosen_tasks,
    }
    return [reason for reason, holds in reasons.items() if holds]
