"""The names under which presets refer to the benchmarks, and the presets that methods share."""

from clbench import Preset

CIFAR = ("cifar100",)
SUPERCLASSES = ("cifar100_sc", "cifar100_sc_scrambled")
MINI = ("miniimagenet",)
TINY = ("tinyimagenet",)
FIVE = ("five_datasets",)
PUBLISHED = CIFAR + SUPERCLASSES + MINI + TINY + FIVE
EVERY_SCENARIO = ("task", "domain", "class")

VIT = "tuned on ViT-S/16"
# Small batches give a small folder enough steps, and keep a photograph-sized input in memory.
_PRETRAINED_BATCH = Preset.pretrained("ours", "paper", batch_size=16)
# A pretrained network with batch norm learns best at the usual rates, which erase a transformer.
PRETRAINED_ADAM = (Preset.pretrained(VIT, batch_norm=False, lr=3e-5), _PRETRAINED_BATCH)
PRETRAINED_SGD = (Preset.pretrained(VIT, batch_norm=False, lr=3e-3), _PRETRAINED_BATCH)


def leaf_epochs(source: str) -> tuple[Preset, ...]:
    """The epoch limits of LEAF's own script, which methods with none of their own also take."""
    return (
        Preset(source, "paper", CIFAR + SUPERCLASSES, epochs=200),
        Preset(source, "paper", MINI + FIVE, epochs=100),
        Preset(source, "paper", TINY, epochs=50),
    )


def tuned_rates(*, cifar100: float, fashion_mnist: float) -> tuple[Preset, ...]:
    """The rates that `clbench tune` chose, where no published schedule gives one.

    CIFAR-100's serves the other benchmarks under `fast`, whose own rates are for long schedules.
    """
    return (
        Preset("tuned on cifar100", "fast", PUBLISHED, lr=cifar100),
        Preset("tuned", "fast", CIFAR, lr=cifar100),
        Preset("tuned", None, "fashion_mnist", lr=fashion_mnist),
    )
