"""Turning a command's options into the list of its runs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clbench.data.benchmark import Benchmark
from clbench.errors import UsageError
from clbench.options import RunOptions, cache_folder
from clbench.placement import place
from clbench.plugins import blaming
from clbench.registry import Reference, source_hash
from clbench.setups import BACKBONE, DATA, Setup, section, setups
from clbench.spec import NUMERICS_VERSION, NUMERICS_VERSION_WITH_STATISTICS, RunSpec
from clbench.store import RunFolder


@dataclass(frozen=True)
class Job:
    """A run, and what another process needs to train it."""

    spec: RunSpec
    settings: dict[str, Any]
    departures: list[str]
    paths: dict[str, str]
    folder: RunFolder
    method: Reference
    dataset: Reference
    cache: Path
    device: str
    threads: int | None
    keep_model: bool
    joint: bool  # learns all tasks at once
    tensorboard: bool = False


def plan(*sweeps: RunOptions, prepare: bool = False, only: Sequence[Setup] = ()) -> list[Job]:
    """Each run once, a seed at a time, so that an interrupted sweep still compares all its methods.

    Bad options are refused before `prepare` downloads any data that is missing. `only` takes the
    place of the setups that the options name.
    """
    jobs = {job.spec.identity: job for sweep in sweeps for job in _jobs(sweep, prepare, only)}
    return sorted(jobs.values(), key=lambda job: job.spec.seed)


def _jobs(options: RunOptions, prepare: bool, only: Sequence[Setup]) -> Iterator[Job]:
    (device, *_), threads = place(options)
    cache = cache_folder(options.data_dir)
    benchmarks: dict[str, Benchmark[Any]] = {}
    pairs = []
    for setup in only or setups(options):
        data = section(setup.values(), DATA)
        key = json.dumps([setup.dataset.name, data])
        if key not in benchmarks:
            benchmarks[key] = setup.dataset.cls(setup.resolved[f"{DATA}."].options, cache)
            if options.fingerprint and not benchmarks[key].use_copy(options.fingerprint):
                raise UsageError(
                    f"{cache} has no copy of {setup.dataset.name} whose fingerprint starts with"
                    f" {options.fingerprint}."
                )
            _check_task_numbers(options, setup.dataset.name, benchmarks[key].task_count)
        pairs.append((setup, key))

    for benchmark in benchmarks.values():
        if prepare and benchmark.fingerprint() is None:
            benchmark.prepare()
    fingerprints = {key: benchmark.fingerprint() for key, benchmark in benchmarks.items()}

    digests: dict[str, str | None] = {}
    for setup, key in pairs:
        network = json.dumps([key, setup.backbone.name, section(setup.values(), BACKBONE)])
        if network not in digests:
            with blaming(f"the backbone {setup.backbone.name}"):
                shape = benchmarks[key].shape
                digests[network] = setup.network.weights_digest(shape, download=prepare)
        content = {"fingerprint": fingerprints[key], "weights_digest": digests[network]}
        unseeded = _spec(setup, options, device, benchmarks[key].task_count, **content)
        for seed in options.all_seeds:
            spec = unseeded.model_copy(update={"seed": seed})
            yield Job(
                spec=spec,
                settings=setup.values(),
                departures=setup.departures,
                paths=_paths(setup),
                folder=RunFolder.of(options.out.absolute(), spec),
                method=setup.method.reference,
                dataset=setup.dataset.reference,
                cache=cache,
                device=device,
                threads=threads,
                keep_model=options.keep_model,
                joint=setup.method.cls.traits.joint,
                tensorboard=options.tensorboard,
            )


def _check_task_numbers(options: RunOptions, dataset: str, count: int) -> None:
    tasks = options.tasks or count
    if tasks > count:
        raise UsageError(f"--tasks {tasks} is too many: {dataset} has {count}.")
    if options.chosen_task >= tasks:
        raise UsageError(
            f"--chosen-task {options.chosen_task} is past the end:"
            f" these runs of {dataset} have tasks 0 to {tasks - 1}."
        )


def _paths(setup: Setup) -> dict[str, str]:
    """From the working or the home folder where they can be, so that they name no user."""
    paths = {}
    for option, found in (("methods", setup.method), ("dataset", setup.dataset)):
        if isinstance(found.reference, str) and (path := Path(found.reference)).is_absolute():
            if path.is_relative_to(Path.cwd()):
                paths[option] = f"./{path.relative_to(Path.cwd()).as_posix()}"
            elif path.is_relative_to(Path.home()):
                paths[option] = f"~/{path.relative_to(Path.home()).as_posix()}"
            else:
                paths[option] = str(path)
    return paths


def _spec(
    setup: Setup, options: RunOptions, device: str, task_count: int, **content: str | None
) -> RunSpec:
    method = setup.method.cls
    gathers = setup.outline.has_batch_norm and setup.values()[f"{BACKBONE}.norm"] == "per_task"
    return RunSpec(
        method=setup.method.name,
        dataset=setup.dataset.name,
        protocol=options.protocol,
        backbone=setup.backbone.name,
        seed=0,
        tasks=options.tasks or task_count,
        chosen_task=options.chosen_task if method.traits.uses_chosen_task else None,
        precision=options.precision,
        device=device.partition(":")[0],
        overrides=setup.values(exclude_defaults=True),
        fingerprint=content["fingerprint"],
        weights_digest=content["weights_digest"],
        method_version=method.version,
        dataset_version=setup.dataset.cls.version,
        numerics_version=NUMERICS_VERSION_WITH_STATISTICS if gathers else NUMERICS_VERSION,
        source_hash=source_hash(setup.method, setup.dataset, setup.backbone),
    )
