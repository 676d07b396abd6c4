"""A-GEM: a step may not raise the loss on a memory of earlier tasks, to first order."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clbench import Method, Preset, Task, UsageError, option
from clbench.kit import fit, refresh_statistics, remember, replay_loss, trainable
from clbench_methods.benchmarks import (
    CIFAR,
    EVERY_SCENARIO,
    FIVE,
    MINI,
    SUPERCLASSES,
    TINY,
    tuned_rates,
)
from clbench_methods.replay import MEMORY_SIZE, REPLAY_BATCH
from clbench_methods.sgd import FS_DGPM, GPM_PAPER, SGD_RATES, UNCONSTRAINED_SCHEDULE, PlainSgd


class Agem(Method):
    """Averaged gradient episodic memory: drops what conflicts with replayed examples' gradient."""

    class Options(PlainSgd):
        memory_size: int = option(500, MEMORY_SIZE, ge=2)
        replay_batch: int = option(256, REPLAY_BATCH, ge=2)

    options: Options
    presets = (
        *UNCONSTRAINED_SCHEDULE,
        Preset("A-GEM's code", replay_batch=256),
        Preset(GPM_PAPER, None, CIFAR, memory_size=2000),
        Preset(GPM_PAPER, None, FIVE, memory_size=3000),
        Preset(GPM_PAPER, None, MINI, memory_size=500),
        Preset(FS_DGPM, None, SUPERCLASSES, memory_size=1000),
        Preset(FS_DGPM, None, TINY, memory_size=400),
        *tuned_rates(cifar100=0.03, fashion_mnist=0.1),
    )
    search_space = SGD_RATES
    scenarios = EVERY_SCENARIO
    takes_frozen_backbone = True
    citation = "Chaudhry et al., Efficient Lifelong Learning with A-GEM, ICLR 2019"

    def setup(self) -> None:
        if self.options.memory_size < 2 * self.task_count:
            raise UsageError(
                f"memory_size={self.options.memory_size} is too small: batch statistics need"
                f" two examples of each of the {self.task_count} tasks."
            )
        self.state = {"memory": {}}

    def learn(self, task: Task) -> None:
        network, options, memory = self.network, self.options, self.state["memory"]
        trained = trainable(network, range(task.index + 1), options)
        conflicts = []

        def adjust() -> None:
            loss = replay_loss(network, memory, options.replay_batch)
            reference = torch.autograd.grad(loss, trained, materialize_grads=True)
            conflicts.append(project([gradient_of(p) for p in trained], reference))

        fit(network, task, options, parameters=trained, adjust=adjust if memory else None)
        remember(memory, task, options.memory_size // self.task_count)
        refresh_statistics(network, memory["x"], memory["task"], before=task.index)
        share = torch.stack(conflicts).float().mean().item() if conflicts else 0.0
        self.record("replay", projected_share=share, stored=len(memory["y"]))


def project(gradient: Sequence[Tensor], reference: Sequence[Tensor]) -> Tensor:
    """g ← g − min(0, gᵀg_ref) / (g_refᵀg_ref) · g_ref, in place. True if that changed g."""
    overlap, length = dot(gradient, reference), dot(reference, reference)
    conflict = (overlap < 0) & (length > 0)
    factor = (-overlap / length).where(conflict, 0)
    for part, along in zip(gradient, reference, strict=True):
        part.addcmul_(along, factor)
    return conflict


def dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    products = [a.flatten().dot(b.flatten()) for a, b in zip(first, second, strict=True)]
    return torch.stack(products).sum()


def gradient_of(parameter: Tensor) -> Tensor:
    """An old head has no gradient from the current batch, yet the projection moves it."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad
