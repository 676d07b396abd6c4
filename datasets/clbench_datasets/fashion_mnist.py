"""Split Fashion-MNIST."""

from clbench import Settings
from clbench.data import SplitBenchmark
from clbench_datasets.mnist import FashionMnistSource


class FashionMnist(SplitBenchmark[Settings]):
    """Fashion-MNIST: 5 tasks of 2 classes, light enough for a laptop."""

    sources = (FashionMnistSource(),)
    task_count = 5
    backbone = "mlp"
