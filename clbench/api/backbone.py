"""A backbone builds the trunk that all tasks share."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import nn

from clbench.settings import Preset, Settings, option


@dataclass(frozen=True)
class Trunk:
    """A module from images to one row of features each, and the input that it expects."""

    module: nn.Module
    size: tuple[int, int] | None = None  # images are resized to this height and width
    mean: tuple[float, ...] | None = None  # in place of the benchmark's, on a scale of 0 to 1
    std: tuple[float, ...] | None = None
    pretrained: bool = False


class Backbone:
    """The first line of a subclass's docstring is its summary."""

    class Options(Settings):
        norm: Literal["batch", "per_task"] = option(
            "batch", "Evaluate with the batch's own statistics, or with each task's running ones."
        )

    presets: ClassVar[tuple[Preset, ...]] = ()
    aliases: ClassVar[tuple[str, ...]] = ()
    family: ClassVar[bool] = False  # named as NAME/VARIANT

    def __init__(self, options: Any, variant: str = "") -> None:
        self.options = options
        self.variant = variant

    def build(self, shape: tuple[int, int, int]) -> Trunk:
        """A new trunk for images of these channels, height and width."""
        raise NotImplementedError
