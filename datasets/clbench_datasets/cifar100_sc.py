"""CIFAR-100 by superclass, in the task orders of Yoon et al. (ICLR 2020)."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from clbench import option
from clbench.data import Normalisation, SplitBenchmark, SplitOptions
from clbench_datasets.cifar import NORMALISATION, Cifar100Source

_SUPERCLASSES = (
    (4, 30, 55, 72, 95),  # aquatic mammals
    (1, 32, 67, 73, 91),  # fish
    (54, 62, 70, 82, 92),  # flowers
    (9, 10, 16, 28, 61),  # food containers
    (0, 51, 53, 57, 83),  # fruit and vegetables
    (22, 39, 40, 86, 87),  # household electrical devices
    (5, 20, 25, 84, 94),  # household furniture
    (6, 7, 14, 18, 24),  # insects
    (3, 42, 43, 88, 97),  # large carnivores
    (12, 17, 37, 68, 76),  # large man-made outdoor things
    (23, 33, 49, 60, 71),  # large natural outdoor scenes
    (15, 19, 21, 31, 38),  # large omnivores and herbivores
    (34, 63, 64, 66, 75),  # medium mammals
    (26, 45, 77, 79, 99),  # non-insect invertebrates
    (2, 11, 35, 46, 98),  # people
    (27, 29, 44, 78, 93),  # reptiles
    (36, 50, 65, 74, 80),  # small mammals
    (47, 52, 56, 59, 96),  # trees
    (8, 13, 48, 58, 90),  # vehicles 1
    (41, 69, 81, 85, 89),  # vehicles 2
)
_ORDERS = (
    tuple(range(20)),
    (15, 12, 5, 9, 7, 16, 18, 17, 1, 0, 3, 8, 11, 14, 10, 6, 2, 4, 13, 19),
    (17, 1, 19, 18, 12, 7, 6, 0, 11, 15, 10, 5, 13, 3, 9, 16, 4, 14, 2, 8),
    (11, 9, 6, 5, 12, 4, 0, 10, 13, 7, 14, 3, 15, 16, 8, 1, 2, 19, 18, 17),
    (6, 14, 0, 11, 12, 17, 13, 4, 9, 1, 7, 19, 8, 10, 3, 15, 18, 5, 2, 16),
)


class SuperclassOptions(SplitOptions):
    task_order: int = option(0, "Which of the five published task orders.", ge=0, lt=len(_ORDERS))


class Superclasses(SplitBenchmark[SuperclassOptions]):
    """CIFAR-100's superclasses: 20 tasks of 5 related classes."""

    Options = SuperclassOptions
    aliases: ClassVar[tuple[str, ...]] = ("CIFAR-100 Superclass", "CIFAR-100 Sup")
    sources = (Cifar100Source(),)
    task_count = 20
    norm, tie_break = "batch", "earlier"
    backbone = "alexnet"

    def class_order(self, seed: int) -> Sequence[int]:
        return [label for row in _ORDERS[self.options.task_order] for label in _SUPERCLASSES[row]]

    def normalisation(self, task: int) -> Normalisation:
        return NORMALISATION


class ScrambledSuperclasses(Superclasses):
    """cifar100_sc with the scrambled, unnormalised pixels behind the published figures."""

    aliases = ()

    def normalisation(self, task: int) -> Normalisation:
        return (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)

    def transform(self, pixels: NDArray[np.uint8], task: int) -> NDArray[np.uint8]:
        # The published loaders read CIFAR's three colour planes as if they were interleaved.
        return pixels.transpose(0, 3, 1, 2).reshape(pixels.shape)
