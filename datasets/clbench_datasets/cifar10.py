"""Split CIFAR-10, augmented and normalised as by Buzzega et al. (2020)."""

from clbench.data import ClassOptions, ClassSplit, Normalisation
from clbench_datasets.cifar import Cifar10Source


class Cifar10(ClassSplit[ClassOptions]):
    """CIFAR-10: 5 tasks of 2 classes."""

    aliases = ("Split CIFAR-10", "seq-cifar10")
    sources = (Cifar10Source(),)
    usual_task_count = 5
    presets_of = "cifar100"
    crop_padding = 4
    flip = True

    def normalisation(self, task: int) -> Normalisation:
        return (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2615)
