"""The three benchmarks made of MNIST: split by digit, permuted and rotated."""

from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clbench import Settings, option
from clbench.data import (
    ClassOptions,
    ClassSplit,
    Images,
    Normalisation,
    SplitBenchmark,
    SplitOptions,
    TaskData,
)
from clbench_datasets.mnist import MnistSource


class PixelOptions(SplitOptions):
    padded: bool = option(False, "Pad the images with black to 32×32.")
    normalise: bool = option(True, "Give the pixels a mean of 0 and a deviation of 1, not 0 to 1.")


class SplitMnistOptions(ClassOptions, PixelOptions):
    pass


class PermutedOptions(PixelOptions):
    tasks: int = option(10, "How many tasks, in place of the benchmark's count.", ge=1, le=1000)


class RotatedOptions(PermutedOptions):
    tasks: int = option(20, "How many tasks, in place of the benchmark's count.", ge=1, le=1000)


OptionsT = TypeVar("OptionsT", bound=PixelOptions)


class _Mnist(SplitBenchmark[OptionsT]):
    sources = (MnistSource(),)
    backbone = "mlp"

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1, 32, 32) if self.options.padded else (1, 28, 28)

    def normalisation(self, task: int) -> Normalisation:
        if not self.options.normalise:
            return (0.0,), (1.0,)
        return ((0.1,), (0.2752,)) if self.options.padded else ((0.1307,), (0.3081,))

    def transform(self, pixels: NDArray[np.uint8], task: int) -> NDArray[np.uint8]:
        return np.pad(pixels, ((0, 0), (2, 2), (2, 2), (0, 0))) if self.options.padded else pixels


class SplitMnist(_Mnist[SplitMnistOptions], ClassSplit[SplitMnistOptions]):
    """MNIST: 5 tasks of 2 digits."""

    Options = SplitMnistOptions
    aliases = ("Split MNIST", "seq-mnist")
    usual_task_count = 5
    presets_of = "fashion_mnist"


class _MovedPixels(_Mnist[PermutedOptions]):
    """Every task has all ten digits, with their pixels moved in a way that follows the seed."""

    Options: ClassVar[type[Settings]] = PermutedOptions

    @property
    def task_count(self) -> int:
        return self.options.tasks

    def task_classes(self, seed: int) -> list[NDArray[Any]]:
        return [np.arange(10)] * self.task_count

    def origins(self, side: int, random: np.random.RandomState) -> NDArray[Any]:
        """For each pixel, the flat index of the one that it shows, or -1 for black."""
        raise NotImplementedError

    def load(self, seed: int, task: int) -> TaskData:
        side = self.shape[1]
        # The third number keeps this stream apart from those that choose the validation images.
        origins = self.origins(side, np.random.RandomState([seed, task, 1]))

        def moved(images: Images) -> Images:
            pixels = images.pixels.reshape(-1, side * side).take(origins, axis=1)
            pixels *= origins >= 0
            return Images(pixels.reshape(images.pixels.shape), images.labels)

        return TaskData(*map(moved, super().load(seed, task)))


class PermutedMnist(_MovedPixels):
    """MNIST: 10 tasks of all digits, each with its own permutation of the pixels."""

    aliases = ("perm-mnist", "PMNIST")

    def origins(self, side: int, random: np.random.RandomState) -> NDArray[Any]:
        return random.permutation(side * side)


class RotatedMnist(_MovedPixels):
    """MNIST: 20 tasks of all digits, each turned by its own angle between 0° and 180°."""

    Options = RotatedOptions
    aliases = ("rot-mnist",)
    scenarios = ("task", "domain")  # two tasks can have nearly one angle, and so the same classes

    def origins(self, side: int, random: np.random.RandomState) -> NDArray[Any]:
        indices = Image.fromarray(np.arange(side * side, dtype=np.int32).reshape(side, side))
        return np.asarray(indices.rotate(random.uniform(0, 180), fillcolor=-1)).ravel()
