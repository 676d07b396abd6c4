"""GPM: a later task may move a layer only in directions that earlier tasks' inputs did not use."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from clbench import Method, Preset, Task, option, overridable
from clbench.kit import (
    Constraint,
    constrained,
    empty_bases,
    fit,
    representations,
    shortest_prefix,
    spectrum,
    unprotected,
)
from clbench_methods.benchmarks import CIFAR, FIVE, MINI, SUPERCLASSES, TINY, tuned_rates
from clbench_methods.sgd import (
    FAST_SUPERCLASSES,
    FS_DGPM,
    GPM_CODE,
    GPM_PAPER,
    SCHEDULE,
    SGD_RATES,
    PlainSgd,
)

# How many images make each layer's representation matrix, in the authors' code.
IMAGES_BY_LAYER = {
    "alexnet": [24, 100, 100, 125, 125],
    "lenet": [24, 100, 125, 125],
    "resnet18": [10] * 9 + [50] * 4 + [100] * 7,
    "tinynet": [200] * 6,
}
IMAGES, MOST_COLUMNS = 125, 20_000  # on any other backbone


class Gpm(Method):
    """Gradient projection memory: steps are orthogonal to the inputs of earlier tasks."""

    class Options(PlainSgd):
        energy: float = option(
            0.97, "ε: the share of the first task's input energy that is protected.", gt=0, le=1
        )
        energy_step: float = option(0.0, "What ε rises by with each task, up to 1.", ge=0)
        first_layer_energy: float | None = option(
            None, "ε for the first layer, in place of energy.", gt=0, le=1
        )
        memory_images: int | None = option(
            None, "Images whose inputs are protected, in place of the backbone's counts.", ge=2
        )

    options: Options
    presets: ClassVar[tuple[Preset, ...]] = (
        *SCHEDULE,
        Preset(GPM_CODE, None, CIFAR, energy=0.97, energy_step=0.003),
        Preset(GPM_CODE, None, SUPERCLASSES, energy=0.98, energy_step=0.001),
        Preset(GPM_CODE, None, FIVE, energy=0.965),
        Preset(GPM_PAPER, None, MINI, energy=0.985, energy_step=0.0003),
        Preset(FS_DGPM, None, TINY, energy=0.9, energy_step=0.0025),
        Preset(GPM_CODE, None, "permuted_mnist", first_layer_energy=0.95, energy=0.99),
        Preset(GPM_CODE, None, "permuted_mnist", memory_images=300),
        *tuned_rates(cifar100=0.1, fashion_mnist=0.3),
        FAST_SUPERCLASSES,
    )
    search_space = SGD_RATES
    scenarios: ClassVar[tuple[str, ...]] = ("task", "domain")
    citation = "Saha, Garg and Roy, Gradient Projection Memory for Continual Learning, ICLR 2021"

    def setup(self) -> None:
        self.state = {"memory": empty_bases(self.network)}

    def learn(self, task: Task) -> None:
        self.train(task)
        options = self.options
        for depth, (name, representation) in enumerate(self.representations(task)):
            energy = (depth == 0 and options.first_layer_energy) or options.energy
            share = min(1.0, energy + options.energy_step * task.index)
            self.update_memory(task, name, representation, share)
        ranks = {name: basis.shape[1] for name, basis in self.state["memory"].items()}
        self.record("memory", ranks=ranks)

    def train(self, task: Task) -> None:
        """SGD with G ← G − G M Mᵀ in every layer."""
        network, memory = self.network, self.state["memory"]
        constraints = {n: Constraint(layer, memory[n]) for n, layer in network.layers.items()}
        trained = [*network.weights.values(), *unprotected(network, task, self.options)]
        forward = constrained(network, constraints)
        fit(network, task, self.options, parameters=trained, forward=forward)

    @overridable
    def representations(self, task: Task) -> Iterator[tuple[str, Tensor]]:
        """Each layer's name and matrix R: inputs of the learned task, whose span is protected."""
        count = self.options.memory_images
        counts = None if count else IMAGES_BY_LAYER.get(self.network.backbone)
        x = task.train.sample(max(counts or [count or IMAGES])).x
        if counts is None:
            return representations(self.network, x, task.index, most_columns=MOST_COLUMNS)
        images = dict(zip(self.network.layers, counts, strict=False))  # a shared head takes all
        return representations(self.network, x, task.index, images)

    def update_memory(self, task: Task, name: str, representation: Tensor, share: float) -> None:
        """Add the fewest directions with which ‖MᵀR‖² ≥ ε‖R‖²."""
        memory = self.state["memory"]
        total, old, new, directions = spectrum(memory[name], representation)
        added = shortest_prefix(new, share * total - old.sum().item())
        memory[name] = torch.cat([memory[name], directions[:, :added]], 1)
