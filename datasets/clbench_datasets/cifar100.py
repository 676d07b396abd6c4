"""Split CIFAR-100."""

from clbench.data import ClassOptions, ClassSplit, Normalisation
from clbench_datasets.cifar import NORMALISATION, Cifar100Source


class Cifar100(ClassSplit[ClassOptions]):
    """CIFAR-100: 10 tasks of 10 classes."""

    aliases = ("Split CIFAR-100",)
    sources = (Cifar100Source(),)
    usual_task_count = 10
    norm, tie_break = "batch", "earlier"
    backbone = "alexnet"

    def normalisation(self, task: int) -> Normalisation:
        return NORMALISATION
