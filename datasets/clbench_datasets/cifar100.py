"""Split CIFAR-100."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from clbench import Settings, option
from clbench.data import Normalisation, SplitBenchmark
from clbench_datasets.cifar import NORMALISATION, Cifar100Source


class Cifar100Options(Settings):
    class_order: Literal["sorted", "seed"] = option(
        "sorted", "sorted: by label, as published. seed: shuffled by the run's seed."
    )


class Cifar100(SplitBenchmark[Cifar100Options]):
    """CIFAR-100: 10 tasks of 10 classes."""

    Options = Cifar100Options
    aliases = ("Split CIFAR-100",)
    sources = (Cifar100Source(),)
    task_count = 10
    norm, tie_break = "batch", "earlier"
    backbone = "alexnet"

    def class_order(self, seed: int) -> Sequence[int]:
        if self.options.class_order == "seed":
            return list(np.random.RandomState(seed).permutation(100))
        return range(100)

    def normalisation(self, task: int) -> Normalisation:
        return NORMALISATION
