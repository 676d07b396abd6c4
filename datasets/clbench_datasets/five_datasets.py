"""5-Dataset (Ebrahimi et al., 2020): a whole dataset for each task."""

import numpy as np
from numpy.typing import NDArray

from clbench.data import Normalisation, SplitBenchmark, SplitOptions
from clbench_datasets import cifar
from clbench_datasets.mnist import FashionMnistSource, MnistSource
from clbench_datasets.notmnist import NotMnistSource
from clbench_datasets.svhn import SvhnSource

_NORMALISATIONS = (
    cifar.NORMALISATION,
    ((0.1,) * 3, (0.2752,) * 3),
    ((0.4377, 0.4438, 0.4728), (0.198, 0.201, 0.197)),
    ((0.2190,) * 3, (0.3318,) * 3),
    ((0.4254,) * 3, (0.4501,) * 3),
)


class FiveDatasets(SplitBenchmark[SplitOptions]):
    """CIFAR-10, MNIST, SVHN, Fashion-MNIST and notMNIST: 5 tasks of 10 classes."""

    aliases = ("5-Dataset", "5-Datasets")
    sources = (
        cifar.Cifar10Source(),
        MnistSource(),
        SvhnSource(),
        FashionMnistSource(),
        NotMnistSource(),
    )
    task_count = 5
    norm, tie_break = "batch", "earlier"

    def normalisation(self, task: int) -> Normalisation:
        return _NORMALISATIONS[task]

    def transform(self, pixels: NDArray[np.uint8], task: int) -> NDArray[np.uint8]:
        _, side, _, channels = pixels.shape
        margin = ((32 - side) // 2,) * 2
        return np.pad(pixels, ((0, 0), margin, margin, (0, 0))).repeat(3 // channels, axis=3)
