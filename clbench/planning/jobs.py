"""Turning setups into jobs: one for each seed, with the identity of its run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from clbench.core.errors import blaming
from clbench.core.identity import NUMERICS_VERSION, NUMERICS_VERSION_WITH_STATISTICS, RunSpec
from clbench.core.provenance import files_behind
from clbench.planning.devices import place
from clbench.planning.registry import Found, Reference, source_hash
from clbench.planning.request import cache_folder
from clbench.planning.setups import Setup, Testbed, instance
from clbench.storage.runs import RunFolder
from clbench.storage.states import RunState, State, state_of


@dataclass(frozen=True)
class Job:
    """A run, and what another process needs to train it."""

    spec: RunSpec
    settings: dict[str, Any]
    departures: list[str]
    folder: RunFolder
    method: Reference
    dataset: Reference
    backbone: Reference
    paths: dict[str, str]
    sources: dict[str, str] = field(repr=False)  # the texts of the user's code, by their place
    cache: Path
    device: str
    threads: int | None
    keep_model: bool
    joint: bool  # learns all tasks at once
    is_named: bool  # False if it only came with `--methods all`
    tensorboard: bool

    def state(self, on_slurm: tuple[State, str] | None = None) -> RunState:
        return state_of(self.folder, self.spec, needs_model=self.keep_model, on_slurm=on_slurm)

    @property
    def is_done(self) -> bool:
        return self.state().state == "done"


def plan(setups: Sequence[Setup], *, prepare: bool) -> dict[Setup, list[Job]]:
    """Each setup's jobs. With `prepare`, missing data and weights are downloaded first."""

    @cache
    def content(testbed: Testbed) -> tuple[str | None, str | None]:
        benchmark = testbed.benchmark
        if prepare and benchmark.fingerprint() is None:
            benchmark.prepare()
        with blaming(f"the backbone {testbed.backbone.name}"):
            backbone = instance(testbed.backbone, testbed.backbone_options.options)
            weights = backbone.weights_digest(benchmark.shape, download=prepare)
        return benchmark.fingerprint(), weights

    return {setup: _jobs(setup, *content(setup.testbed)) for setup in setups}


def in_order(planned: Iterable[list[Job]]) -> list[Job]:
    """Each run once, a seed at a time, so that an interrupted sweep still compares its methods."""
    distinct = {job.spec.identity: job for jobs in planned for job in jobs}
    return sorted(distinct.values(), key=lambda job: job.spec.seed)


def _jobs(setup: Setup, fingerprint: str | None, weights_digest: str | None) -> list[Job]:
    request, testbed, method = setup.request, setup.testbed, setup.method.cls
    (device, *_), threads = place(request)
    settings = setup.values()
    has_statistics = testbed.outline.has_batch_norm and settings["backbone.norm"] == "per_task"
    plugins: dict[str, Found[Any]]
    plugins = {"methods": setup.method, "dataset": testbed.dataset, "backbone": testbed.backbone}
    unpackaged = [found for found in (testbed.dataset, testbed.backbone) if found.is_file]
    if isinstance(testbed.backbone.reference, type):
        unpackaged.append(testbed.backbone)
    first = RunSpec(
        method=setup.method.name,
        dataset=testbed.dataset.name,
        protocol=request.protocol,
        backbone=testbed.backbone.name,
        seed=0,
        tasks=setup.tasks,
        scenario=request.scenario,
        chosen_task=request.chosen_task if method.traits.uses_chosen_task else None,
        precision=request.precision,
        device=device.partition(":")[0],
        overrides=setup.values(exclude_defaults=True),
        fingerprint=fingerprint,
        weights_digest=weights_digest,
        method_version=method.version,
        dataset_version=testbed.dataset.cls.version,
        numerics_version=NUMERICS_VERSION_WITH_STATISTICS if has_statistics else NUMERICS_VERSION,
        source_hash=source_hash(*plugins.values()),
        testbed_hash=source_hash(*unpackaged),
    )
    paths = {option: path for option, found in plugins.items() if (path := _path(found.reference))}
    sources = {
        f"{option}/{name}": text
        for option, found in plugins.items()
        for name, text in files_behind(found.cls).items()
    }
    return [
        Job(
            spec=spec,
            settings=settings,
            departures=setup.departures,
            folder=RunFolder.of(request.out.absolute(), spec),
            method=setup.method.reference,
            dataset=testbed.dataset.reference,
            backbone=testbed.backbone.reference,
            paths=paths,
            sources=sources,
            cache=cache_folder(request.data_dir),
            device=device,
            threads=threads,
            keep_model=request.keep_model,
            joint=method.traits.joint,
            is_named=setup.is_named,
            tensorboard=request.tensorboard,
        )
        for spec in (first.model_copy(update={"seed": seed}) for seed in request.all_seeds)
    ]


def _path(reference: Reference) -> str | None:
    """From the working or the home folder where it can be, so that it names no user."""
    if not (isinstance(reference, str) and (path := Path(reference)).is_absolute()):
        return None
    for start, folder in ((".", Path.cwd()), ("~", Path.home())):
        if path.is_relative_to(folder):
            return f"{start}/{path.relative_to(folder).as_posix()}"
    return reference
