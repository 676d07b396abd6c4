"""A backbone builds the trunk that all tasks share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from clbench.core.provenance import Plugin
from clbench.core.randomness import seeded
from clbench.core.settings import Preset, Settings, option

Shape = tuple[int, int, int]  # channels, height, width
USUAL_PRETRAINED = "timm/vit_base_patch16_224.augreg_in21k"  # which every method that freezes takes


@dataclass(frozen=True)
class Trunk:
    """A module from images to one row of features each, and the input that it expects."""

    module: nn.Module
    size: tuple[int, int] | None = None  # images are resized to this height and width
    mean: tuple[float, ...] | None = None  # in place of the benchmark's, on a scale of 0 to 1
    std: tuple[float, ...] | None = None
    pretrained: bool = False
    head_bias: bool = False  # the features gain a last column of ones, whose weights are the bias
    initialise_head: Callable[[Tensor], object] | None = None  # fills its weight. A bias is then 0
    resize: int | None = None  # the shorter side is first brought to this, and `size` cut from it
    interpolation: str = "bilinear"
    crop_area: float | None = None  # training cuts a random part instead, of at least this share


class Outline(NamedTuple):
    """What a run's defaults depend on, of its trunk."""

    size: tuple[int, int] | None  # at which it takes square images without resizing them
    pretrained: bool
    has_batch_norm: bool


class Backbone(Plugin):
    """The first line of a subclass's docstring is its summary."""

    class Options(Settings):
        norm: Literal["batch", "per_task"] = option(
            "batch", "Evaluate with the batch's own statistics, or with each task's stored ones."
        )
        deterministic: bool = option(True, "On a GPU, use only kernels that repeat bit for bit.")
        future_classes: bool = option(
            False, "Class scenario: training's softmax also has the classes that have not arrived."
        )
        shared_head: bool = option(False, "Task scenario: one head for all tasks.")
        frozen: bool = option(False, "Never train the trunk, and cache its features.")

    presets: ClassVar[tuple[Preset, ...]] = ()
    aliases: ClassVar[tuple[str, ...]] = ()
    family: ClassVar[bool] = False  # named as NAME/VARIANT

    def __init__(self, options: Any, variant: str = "") -> None:
        self.options = options
        self.variant = variant

    def build(self, shape: Shape) -> Trunk:
        """A new trunk for images of these channels, height and width."""
        raise NotImplementedError

    @classmethod
    def options_for(cls, shape: Shape) -> dict[str, Any]:
        """Other defaults for images whose sides are over 96 pixels."""
        return {}

    def own_options(self) -> dict[str, Any]:
        """Other defaults, which follow from the variant and the other options."""
        return {}

    def outline(self, shape: Shape) -> Outline:
        trunk = self._sample(shape, seed=0)
        has_norm = any(isinstance(layer, _BatchNorm) for layer in trunk.module.modules())
        size = (trunk.resize, trunk.resize) if trunk.resize else trunk.size
        return Outline(size, trunk.pretrained, has_norm)

    def weights_digest(self, shape: Shape, *, download: bool) -> str | None:
        """Identifies the weights that `build` loads. None if all of them follow the seed."""
        first, second = (self._sample(shape, seed).module.state_dict() for seed in (0, 1))
        loaded = {name: value for name, value in first.items() if torch.equal(value, second[name])}
        # Norm layers and biases start as constants, which nobody trained.
        has_loaded_layer = any(value.ndim > 1 and value.any() for value in loaded.values())
        return digest(loaded) if has_loaded_layer else None

    def _sample(self, shape: Shape, seed: int) -> Trunk:
        with seeded(seed):
            return self.build(shape)


def digest(tensors: Mapping[str, Tensor]) -> str:
    hashed = sha256()
    for name, tensor in sorted(tensors.items()):
        hashed.update(name.encode())
        hashed.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:16]
