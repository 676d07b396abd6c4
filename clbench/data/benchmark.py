"""What the harness needs of a benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from clbench.core.identity import SCENARIOS
from clbench.core.provenance import Plugin
from clbench.core.settings import Settings
from clbench.data.conversion import Conversion

OptionsT = TypeVar("OptionsT", bound=Settings)


class Images(NamedTuple):
    pixels: NDArray[np.uint8]  # image, height, width, channel
    labels: NDArray[np.int64]


class TaskData(NamedTuple):
    """One task's images, with labels counted from 0 within the task."""

    train: Images
    validation: Images
    test: Images


@dataclass(frozen=True)
class TaskPlan:
    """One task, as known without reading its images."""

    classes: tuple[int, ...]  # global ids, in the order of the task's labels
    class_names: tuple[str, ...]
    mean: tuple[float, ...]  # of each channel, on a scale of 0 to 1
    std: tuple[float, ...]


class Benchmark(Plugin, Generic[OptionsT]):
    """A sequence of tasks. The first line of a subclass's docstring is its summary."""

    Options: ClassVar[type[Settings]] = Settings
    version: ClassVar[int] = 1  # raise it when the same data and seed would give other tasks
    aliases: ClassVar[tuple[str, ...]] = ()
    scenarios: ClassVar[tuple[str, ...]] = SCENARIOS  # those that have a meaning on it
    presets_of: ClassVar[str | None] = None  # a like benchmark, whose presets serve this one too
    backbone: str = "resnet18"
    crop_padding: int = 0  # training batches are padded by this much and cropped at random
    flip: bool = False  # and mirrored at random
    norm: str = "per_task"  # "batch" where a paper evaluates with the test batch's own statistics
    tie_break: str = "loss"  # "earlier" where a paper keeps the first of equally accurate epochs

    def __init__(self, options: OptionsT, cache: Path) -> None:
        self.options = options
        self.cache = cache

    @property
    def task_count(self) -> int:
        """Known before the data is prepared."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width. Known before the data is prepared."""
        raise NotImplementedError

    @property
    def has_validation(self) -> bool:
        return True

    def fingerprint(self) -> str | None:
        """Identifies the data by its content. None until it is prepared."""
        raise NotImplementedError

    def use_copy(self, fingerprint: str) -> bool:
        """Serve the copy of the data whose fingerprint starts so. False if there is none."""
        return (self.fingerprint() or "").startswith(fingerprint)

    def prepare(self, paths: Sequence[Path] = ()) -> None:
        """Import the data from `paths` or, with none, download what is missing."""
        raise NotImplementedError

    def conversion(self) -> Conversion | None:
        """How a kept model makes an image file like the benchmark's images. None if it cannot."""
        return None

    def plan(self, seed: int) -> list[TaskPlan]:
        raise NotImplementedError

    def load(self, seed: int, task: int) -> TaskData:
        """Each split in an order that mixes classes and does not depend on the user's files."""
        raise NotImplementedError
