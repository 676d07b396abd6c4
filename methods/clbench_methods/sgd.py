"""What the methods that train with plain SGD share: GPM's schedule, and a guard on the step."""

from typing import Literal, Self

from pydantic import model_validator

from clbench import Between, Preset, Training
from clbench_methods.benchmarks import (
    CIFAR,
    FIVE,
    MINI,
    PRETRAINED_SGD,
    PUBLISHED,
    SUPERCLASSES,
    TINY,
)

GPM_CODE, GPM_PAPER = "GPM's code", "GPM's paper"
FS_DGPM = "FS-DGPM's code"  # no paper of these methods covers TinyImageNet

SGD_RATES = {"lr": Between(3e-3, 0.5, log=True)}
SCHEDULE = (
    Preset("ours", lr=0.05),
    Preset("ours", None, "digits", lr=0.3),
    Preset(GPM_CODE, monitor="loss", train_norm=True),
    *PRETRAINED_SGD,
    Preset(GPM_CODE, "paper", CIFAR + SUPERCLASSES, lr=0.01),
    Preset(GPM_CODE, "paper", FIVE, lr=0.1),
    Preset(GPM_PAPER, "paper", MINI, lr=0.1),
    Preset(FS_DGPM, "paper", TINY, lr=0.01),
    Preset(GPM_CODE, "paper", PUBLISHED, schedule="plateau"),
    Preset(GPM_CODE, "paper", CIFAR + SUPERCLASSES, patience=6, lr_divisor=2, min_lr=1e-5),
    Preset(GPM_CODE, "paper", CIFAR, epochs=200),
    Preset(GPM_CODE, "paper", SUPERCLASSES, epochs=50),
    Preset(GPM_CODE, "paper", FIVE, epochs=100, patience=5, lr_divisor=3, min_lr=1e-3),
    Preset(GPM_PAPER, "paper", MINI, epochs=10, batch_size=10, schedule="constant"),
    Preset(FS_DGPM, "paper", TINY, epochs=10, batch_size=10, schedule="constant"),
)
# After `tuned_rates`. A task of five classes has too few steps to recover from a rate of 0.1.
FAST_SUPERCLASSES = Preset("tuned for gpm", "fast", SUPERCLASSES, lr=0.01)
# For methods whose steps no basis holds back.
UNCONSTRAINED_SCHEDULE = (*SCHEDULE, Preset(GPM_PAPER, "paper", CIFAR, lr=0.05))


class Sgd(Training):
    optimizer: Literal["adam", "adamw", "sgd"] = "sgd"


class PlainSgd(Sgd):
    """For a method that protects old tasks by editing the gradient, which must be the step."""

    @model_validator(mode="after")
    def _step_is_the_gradient(self) -> Self:
        if self.optimizer != "sgd":
            raise ValueError(
                f"optimizer={self.optimizer} rescales each coordinate of the gradient after the"
                " method has projected or damped it, which undoes the protection of old tasks"
            )
        if self.momentum:
            raise ValueError("momentum adds earlier gradients to a step after the method edited it")
        if self.weight_decay:
            raise ValueError(
                "weight_decay is added after the method has projected or damped the gradient,"
                " so it would change what old tasks rely on"
            )
        return self
