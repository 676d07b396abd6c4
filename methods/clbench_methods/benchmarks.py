"""The names under which presets refer to the LEAF paper's benchmarks."""

from clbench import Preset

CIFAR = ("cifar100",)
SUPERCLASSES = ("cifar100_sc", "cifar100_sc_scrambled")
MINI = ("miniimagenet",)
TINY = ("tinyimagenet",)
FIVE = ("five_datasets",)
PUBLISHED = CIFAR + SUPERCLASSES + MINI + TINY + FIVE


def leaf_epochs(source: str) -> tuple[Preset, ...]:
    """The epoch limits of LEAF's own script, which methods with none of their own also take."""
    return (
        Preset(source, "paper", CIFAR + SUPERCLASSES, epochs=200),
        Preset(source, "paper", MINI + FIVE, epochs=100),
        Preset(source, "paper", TINY, epochs=50),
    )
