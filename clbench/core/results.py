"""What a finished run records."""

from datetime import UTC, datetime
from statistics import fmean
from typing import Annotated, Any, Self

from pydantic import AwareDatetime, BaseModel, Field, NonNegativeFloat, PositiveInt, model_validator

from clbench.core.identity import Record, RunSpec

RESULT_FORMAT = 1

Percent = Annotated[float, Field(ge=0, le=100)]
Matrix = list[list[Percent | None]]
Event = dict[str, Any]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Traits(Record):
    """What a method declares about itself."""

    forget_free: bool = False  # old tasks' logits never change, except a chosen task's
    uses_chosen_task: bool = False  # another chosen task makes another run
    reference: bool = False  # shown for comparison, and not ranked
    independent: bool = False  # a new network for each task: the base of forward transfer
    joint: bool = False  # gets all tasks at once, through `learn_jointly`
    stores_weights: bool = True  # False when `state` replaces `network.weights`, which go unsaved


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
    terms: dict[str, list[float]] = Field({})  # of the loss, if the method named them
    validation_loss: list[float]
    validation_accuracy: list[Percent]


class History(BaseModel):
    """What a run has measured so far. It is part of the checkpoint, and then of the result."""

    accuracy: Matrix = []  # row i: the percent correct on tasks 0..i after task i
    validation_accuracy: Matrix = []  # all None, for a run with no validation data
    # In the class scenario, the accuracy when the classes of the other tasks are shut out.
    masked_accuracy: Matrix = []
    per_task: list[TaskCost] = []
    events: list[Event] = []  # each has a `kind` and the `task` that was being learned
    curves: list[Curve] = []
    extraction_seconds: NonNegativeFloat = 0  # spent filling the feature cache, and no method's
    hardware: str = ""  # costs are pooled only where it is equal. It counts a CPU's threads
    shared_device: bool = False  # other runs used the device meanwhile, so times are inflated


class RunResult(History, RunSpec):
    """A finished run, as `result.json` holds it."""

    format: int = RESULT_FORMAT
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
    finished_at: AwareDatetime | None = None  # if that is known
    threads: int
    versions: dict[str, str]

    @property
    def summary(self) -> str:
        """Its ACC and its hardware, which tell two trainings of one run apart."""
        return f"{fmean(score or 0 for score in self.accuracy[-1]):.2f} on {self.hardware}"

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        masked = self.masked_accuracy or self.accuracy
        for matrix in (self.accuracy, self.validation_accuracy, masked):
            if not matrix or [len(row) for row in matrix] != list(range(1, self.tasks + 1)):
                raise ValueError(f"an accuracy matrix does not cover {self.tasks} tasks")
        if self.departures and not self.settings.keys() >= set(self.departures):
            raise ValueError("a departure is none of its settings")
        if any(self.settings.get(key, value) != value for key, value in self.overrides.items()):
            raise ValueError("its settings and overrides disagree")
        return self
