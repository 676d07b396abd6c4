"""What identifies a run, and what a finished run records."""

import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

RESULT_FORMAT = 1
# Raise one when a change to the harness alters what an unchanged method computes.
NUMERICS_VERSION = 1
NUMERICS_VERSION_WITH_STATISTICS = 2  # of runs that store batch norm's statistics for each task

Percent = Annotated[float, Field(ge=0, le=100)]
Matrix = list[list[Percent | None]]
Event = dict[str, Any]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Traits(Record):
    """What a method declares about itself."""

    forget_free: bool = False  # old tasks' logits never change, but for a chosen task's
    uses_chosen_task: bool = False  # another chosen task makes another run
    reference: bool = False  # shown for comparison, and not ranked
    joint: bool = False  # gets all tasks at once, through `learn_jointly`
    stores_weights: bool = True  # False when `state` replaces `network.weights`, which go unsaved


class RunSpec(Record):
    """Everything that decides a run's result. A field added later needs a default."""

    method: str
    dataset: str
    protocol: str
    backbone: str
    seed: NonNegativeInt
    tasks: PositiveInt
    chosen_task: NonNegativeInt | None = None  # None for a method that does not depend on it
    precision: str = "fp32"
    device: str = "cpu"  # its type, with no index
    # The options that differ from their defaults, named as for `--set`.
    overrides: dict[str, Any] = {}
    fingerprint: str | None = None  # None only in a plan whose data is not prepared
    method_version: int = 1
    dataset_version: int = 1
    numerics_version: int = 1
    source_hash: str | None = None  # of the code of any plugin that takes part
    weights_digest: str | None = None  # of a pretrained backbone's weights

    @property
    def identity(self) -> str:
        return self._digest(exclude=set())

    @property
    def group(self) -> str:
        """Equal for runs that differ in nothing but the seed."""
        return self._digest(exclude={"seed"})

    @property
    def label(self) -> str:
        return f"{self.method} on {self.dataset}, seed {self.seed}"

    def _digest(self, exclude: set[str]) -> str:
        fields = self.model_dump(
            include=RunSpec.model_fields.keys() - exclude, exclude_defaults=True
        )
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]


class TaskCost(Record):
    """What one task cost. Memory is in MiB, and None where it was not measured."""

    seconds: NonNegativeFloat
    state_mb: NonNegativeFloat
    gpu_mb: NonNegativeFloat | None = None  # allocated once the task is learned
    peak_gpu_mb: NonNegativeFloat | None = None
    peak_ram_mb: NonNegativeFloat | None = None


class Curve(Record):
    """One call of `fit`, made while `task` was being learned. The lists go by epoch."""

    task: int
    label: str
    kept_epoch: int
    loss: list[float]
    validation_loss: list[float]
    validation_accuracy: list[Percent]


class History(BaseModel):
    """What a run has measured so far. It is part of the checkpoint, and then of the result."""

    accuracy: Matrix = []  # row i: the percent correct on tasks 0..i after task i
    validation_accuracy: Matrix = []
    per_task: list[TaskCost] = []
    events: list[Event] = []  # each has a `kind` and the `task` that was being learned
    curves: list[Curve] = []
    hardware: str = ""  # costs are pooled only where it is equal. It counts a CPU's threads
    shared_device: bool = False  # other runs used the device meanwhile, so times are inflated


class RunResult(History, RunSpec):
    """A finished run, as `result.json` holds it."""

    format: int = RESULT_FORMAT
    scenario: Literal["task"] = "task"
    settings: dict[str, Any]  # every option's value, named as for `--set`
    departures: list[str] | None = None  # the settings that the user changed, if that is known
    paths: dict[str, str] = {}  # by option, the user's file or folder that a name stands for
    test_sizes: list[PositiveInt] = []  # each task's test images, if that is known
    traits: Traits
    train_seconds: NonNegativeFloat
    state_mb: NonNegativeFloat
    peak_gpu_mb: NonNegativeFloat | None = None
    peak_ram_mb: NonNegativeFloat | None = None
    notes: list[str] = []  # what the method wants said beside its table
    threads: int
    versions: dict[str, str]

    @model_validator(mode="after")
    def _matrices_are_whole(self) -> Self:
        for matrix in (self.accuracy, self.validation_accuracy):
            if not matrix or [len(row) for row in matrix] != list(range(1, self.tasks + 1)):
                raise ValueError(f"an accuracy matrix does not cover {self.tasks} tasks")
        if self.departures and not self.settings.keys() >= set(self.departures):
            raise ValueError("a departure is none of its settings")
        if any(self.settings.get(key, value) != value for key, value in self.overrides.items()):
            raise ValueError("its settings and overrides disagree")
        return self
