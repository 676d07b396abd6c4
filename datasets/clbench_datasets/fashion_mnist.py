"""Split Fashion-MNIST."""

from clbench.data import ClassOptions, ClassSplit
from clbench_datasets.mnist import FashionMnistSource


class FashionMnist(ClassSplit[ClassOptions]):
    """Fashion-MNIST: 5 tasks of 2 classes, light enough for a laptop."""

    sources = (FashionMnistSource(),)
    usual_task_count = 5
    backbone = "mlp"
