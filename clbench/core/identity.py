"""What identifies a run. Folders, tables, labels and commands all follow this one declaration."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from clbench.core.text import assignments

# Raise one when a change to the harness alters what an unchanged method computes.
NUMERICS_VERSION = 1
NUMERICS_VERSION_WITH_STATISTICS = 2  # of runs that store batch norm's statistics for each task
SHARED_SETTINGS = ("data.", "backbone.")  # how the keys start that all methods of a table share

Level = Literal["table", "row", "run"]
# What a test image comes with and is asked: its task and its class there, its class within a
# task that is not named, or its class among those of all tasks.
Scenario = Literal["task", "domain", "class"]
SCENARIOS: tuple[Scenario, ...] = ("task", "domain", "class")
Chosen = NonNegativeInt | tuple[NonNegativeInt, ...]  # one chosen task, or several in order
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class SetsApart:
    """What a difference in a field makes: another table, another row in it, or another run."""

    level: Level
    option: str | None = None  # the option of `run` that sets the field
    label: str | None = None  # what a label calls it. None if titles and columns always show it
    digest: bool = False  # a label shows only its start
    local: bool = False  # another machine may give the same command another value


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class RunSpec(Record):
    """Everything that decides a run's result. A field added later needs a default.

    A stored field that this version does not know may decide it too, so it sets a table apart.
    """

    model_config = ConfigDict(extra="allow")

    method: Annotated[str, SetsApart("row", "methods")]
    dataset: Annotated[str, SetsApart("table", "dataset")]
    protocol: Annotated[str, SetsApart("table", "protocol")]
    backbone: Annotated[str, SetsApart("table", "backbone")]
    seed: Annotated[NonNegativeInt, SetsApart("run")]
    tasks: Annotated[PositiveInt, SetsApart("table", "tasks")]
    scenario: Annotated[str, SetsApart("table", "scenario")] = "task"
    # None for a method that does not depend on it.
    chosen_task: Annotated[Chosen | None, SetsApart("row", "chosen_task")] = None
    precision: Annotated[str, SetsApart("row", "precision", "precision")] = "fp32"
    device: Annotated[str, SetsApart("row", "device", "device", local=True)] = "cpu"  # no index
    # The settings that differ from their defaults. SHARED_SETTINGS set a table apart.
    overrides: dict[str, Any] = {}
    # None only in a plan whose data is not prepared.
    fingerprint: Annotated[
        str | None, SetsApart("table", label="fingerprint", digest=True, local=True)
    ] = None
    weights_digest: Annotated[
        str | None, SetsApart("table", label="weights", digest=True, local=True)
    ] = None
    method_version: Annotated[int, SetsApart("row", label="version")] = 1
    dataset_version: Annotated[int, SetsApart("table", label="dataset_version")] = 1
    numerics_version: Annotated[int, SetsApart("table", label="numerics_version")] = 1
    # Of the code of any plugin that takes part.
    source_hash: Annotated[str | None, SetsApart("row", label="source", digest=True)] = None
    # Of the part of that code that makes the data or the network, if no package holds it.
    testbed_hash: Annotated[str | None, SetsApart("table", label="testbed", digest=True)] = None

    @property
    def identity(self) -> str:
        return self._digest(without=())

    @property
    def group(self) -> str:
        """Equal for the runs of one row, which differ in nothing but the seed."""
        return self._digest(without=["seed"])

    @property
    def identity_anywhere(self) -> str:
        """Equal on every machine, even one with no GPU and no copy of the data."""
        return self._digest(without=[name for name, field in FIELDS.items() if field.local])

    @property
    def table(self) -> str:
        """Equal for runs that can be paired by seed. Tables are shown in its order."""
        own = [getattr(self, name) for name, field in FIELDS.items() if field.level == "table"]
        return json.dumps([own, self.settings_at("table")], sort_keys=True)

    @property
    def benchmark(self) -> str:
        """The dataset, with any scenario but the usual one."""
        return (
            self.dataset
            if self.scenario == "task"
            else f"{self.scenario}-incremental {self.dataset}"
        )

    @property
    def label(self) -> str:
        return f"{self.method} on {self.benchmark}, seed {self.seed}"

    @property
    def options(self) -> dict[str, Any]:
        """The values of the options of `run` that make this row."""
        return {f.option: getattr(self, name) for name, f in FIELDS.items() if f.option}

    def settings_at(self, level: Level) -> dict[str, Any]:
        shared = {k: v for k, v in sorted(self.overrides.items()) if k.startswith(SHARED_SETTINGS)}
        if level == "table":
            return shared | (self.model_extra or {})
        return {key: value for key, value in self.overrides.items() if key not in shared}

    def details(self, level: Level) -> dict[str, Any]:
        """What can tell two rows, or two tables, of the same name apart."""
        details = self.settings_at(level)
        for name, field in FIELDS.items():
            if field.level == level and field.label:
                value = getattr(self, name)
                details[field.label] = value[:8] if field.digest and value else value
        return details

    def _digest(self, without: Iterable[str]) -> str:
        names = {*FIELDS, "overrides", *(self.model_extra or ())}.difference(without)
        fields = self.model_dump(include=names, exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]


FIELDS = {
    name: role
    for name, field in RunSpec.model_fields.items()
    for role in field.metadata
    if isinstance(role, SetsApart)
}
# The options that methods must share to be compared, on whatever machine.
CONDITIONS = {f.option for f in FIELDS.values() if f.option and not f.local} - {"methods"}


def chosen_tasks(chosen: Chosen) -> tuple[int, ...]:
    return (chosen,) if isinstance(chosen, int) else chosen


def spelled(chosen: Chosen) -> str:
    """As `--chosen-task` takes it."""
    return ",".join(map(str, chosen_tasks(chosen)))


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def differing(details: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each mapping, cut to the keys on which they disagree."""
    keys = sorted({key for each in details for key in each})
    varied = [key for key in keys if len({repr(d.get(key, "default")) for d in details}) > 1]
    return [{key: each.get(key, "default") for key in varied} for each in details]


def variants_by_group(
    specs: Iterable[RunSpec], settings: Mapping[str, Mapping[str, Any]] | None = None
) -> dict[str, str]:
    """Outside any table, what sets each row apart from those of its method and benchmark.

    A default is shown by its value if the spec is a result, or `settings` has its group.
    """
    variants = {}
    distinct = {spec.group: spec for spec in specs}.values()
    for alike in grouped(distinct, lambda s: (s.method, s.benchmark, s.protocol)).values():
        details = [s.options | s.details("table") | s.details("row") for s in alike]
        for spec, own in zip(alike, differing(details), strict=True):
            known = (settings or {}).get(spec.group) or getattr(spec, "settings", {})
            variants[spec.group] = assignments({k: known.get(k, v) for k, v in own.items()})
    return variants
