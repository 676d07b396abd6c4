"""TRGP: GPM, where a task also learns to rescale the frozen subspaces of the tasks most like it."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Preset, Split, Task, option, overridable
from clbench.kit import (
    Constraint,
    Scaling,
    constrained,
    fit,
    shortest_prefix,
    spectrum,
    unprotected,
)
from clbench_methods.benchmarks import FIVE, MINI, TINY, tuned_rates
from clbench_methods.gpm import Gpm
from clbench_methods.sgd import FAST_SUPERCLASSES

CODE = "TRGP's code"
PROBE_BATCH = 125  # a larger probe is averaged over such batches, which bounds its memory

Gradient = dict[str, Tensor]  # m×d, by weight name


class Trgp(Gpm):
    """Trust-region gradient projection: GPM with learned scaling of related tasks' subspaces."""

    class Options(Gpm.Options):
        trust_threshold: float = option(
            0.5, "ε₁: the share of the gradient's norm that a trusted subspace must hold.", ge=0
        )
        trusted_tasks: int = option(2, "The most tasks in one layer's trust region.", ge=1)
        probe_images: int = option(125, "Images in the gradient that picks the regions.", ge=2)
        freeze_norm: bool = option(
            True, "Freeze batch norm after the first task. The authors' CIFAR-100 code does not."
        )
        protect_strongest: bool = option(
            True, "Protect a later task's strongest new direction. The authors' code does not."
        )

    options: Options
    presets: ClassVar[tuple[Preset, ...]] = (
        *Gpm.presets,
        Preset(CODE, None, FIVE + MINI, probe_images=500),
        Preset("ours", None, TINY, probe_images=500),
        Preset(CODE, None, MINI, energy=0.985, energy_step=0.0),
        Preset(CODE, "paper", MINI, epochs=200, batch_size=64, schedule="plateau"),
        Preset(CODE, "paper", MINI, patience=5, lr_divisor=3, min_lr=1e-3),
        Preset(CODE, None, "permuted_mnist", trust_threshold=0.2),
        *tuned_rates(cifar100=0.1, fashion_mnist=0.1),
        FAST_SUPERCLASSES,
    )
    scenarios = ("task",)  # its scaling matrices need the task's id
    takes_shared_head = True
    citation = "Lin, Yang, Fan and Zhang, TRGP: Trust Region Gradient Projection, ICLR 2022"

    def setup(self) -> None:
        super().setup()
        # By weight name and then by task: I_j, any unprotected direction of B_j, and {j: Q_tj}.
        for key in ("columns", "unprotected", "regions"):
            self.state[key] = {name: {} for name in self.network.layers}

    def train(self, task: Task) -> None:
        self.select_trust_regions(task)
        constraints = {name: self.constraint(name, task.index) for name in self.network.layers}
        forward = constrained(self.network, constraints)
        fit(self.network, task, self.options, parameters=self.trained(task), forward=forward)

    def predict(self, x: Tensor, task_id: int) -> Tensor:
        scaled = {n: self.constraint(n, task_id, protect=False) for n in self.network.layers}
        return constrained(self.network, scaled)(x, task_id)

    def select_trust_regions(self, task: Task) -> Gradient:
        """Give each trusted task a Q = I in its layer. Returns the probe's gradient G₀."""
        sample = task.train.sample(self.options.probe_images)
        probe = self.mean_gradient(self.network.forward, sample, task.index, PROBE_BATCH)
        chosen = {}
        for name, gradient in probe.items():
            shares = self.gradient_shares(name, gradient)
            closest = sorted(shares, key=lambda j: -shares[j])[: self.options.trusted_tasks]
            chosen[name] = [j for j in closest if shares[j] > self.options.trust_threshold]
            self.state["regions"][name][task.index] = {
                j: gradient.new_ones(self.basis(name, j).shape[1]).diag().requires_grad_()
                for j in chosen[name]
            }
        self.record("trust_regions", tasks=chosen)
        return probe

    @overridable
    def gradient_shares(self, name: str, gradient: Tensor) -> dict[int, float]:
        """ρ_j = ‖G₀B_j‖ / ‖G₀‖ for each old task j, and 0 where G₀ = 0."""
        along = (gradient @ self.state["memory"][name]).square().sum(0)
        whole = gradient.square().sum().item() or 1.0
        outside = self.state["unprotected"][name]
        return {
            j: ((along[columns].sum() + (gradient @ outside[j]).square().sum()) / whole)
            .sqrt()
            .item()
            for j, columns in self.state["columns"][name].items()
        }

    def update_memory(self, task: Task, name: str, representation: Tensor, share: float) -> None:
        """B_t is the fewest directions, old or new, that hold the share ε of R's energy."""
        memory = self.state["memory"][name]
        total, old, new, directions = spectrum(memory, representation)
        energies, order = torch.cat([old, new]).sort(descending=True, stable=True)
        chosen = order[: shortest_prefix(energies, share * total)]
        reused = chosen[chosen < len(old)]
        added = directions[:, : len(chosen) - len(reused)]
        left_out = 0 if self.options.protect_strongest or task.index == 0 else 1

        memory = self.state["memory"][name] = torch.cat([memory, added[:, left_out:]], 1)
        appended = torch.arange(len(old), memory.shape[1], device=memory.device)
        self.state["columns"][name][task.index] = torch.cat([reused, appended])
        self.state["unprotected"][name][task.index] = added[:, :left_out].clone()

    def basis(self, name: str, task_id: int) -> Tensor:
        """B_j = M[:, I_j]."""
        protected = self.state["memory"][name][:, self.state["columns"][name][task_id]]
        return torch.cat([protected, self.state["unprotected"][name][task_id]], 1)

    def constraint(self, name: str, task_id: int, *, protect: bool = True) -> Constraint:
        """W_eff = W + Σ_j W B_j (Q_tj − I) B_jᵀ, with W's gradient projected if `protect`."""
        region = self.state["regions"][name][task_id]
        scalings = [Scaling(self.basis(name, j), matrix) for j, matrix in region.items()]
        memory = self.state["memory"][name] if protect else None
        return Constraint(self.network.layers[name], memory, scalings)

    def trained(self, task: Task) -> list[Tensor]:
        network, options = self.network, self.options
        matrices = [
            q for tasks in self.state["regions"].values() for q in tasks[task.index].values()
        ]
        free = unprotected(network, task, options)
        if task.index and options.train_norm and not options.freeze_norm:
            frozen = set(network.other_parameters(norms=False))
            free += [p for p in network.other_parameters() if p not in frozen]
        return [*network.weights.values(), *matrices, *free]

    def mean_gradient(
        self, forward: Callable[[Tensor, int], Tensor], split: Split, task_id: int, batch: int
    ) -> Gradient:
        """∂L/∂W over a split, unprojected and with no dropout."""
        weights = self.network.weights
        sums = [torch.zeros_like(weight) for weight in weights.values()]
        with self.network.probing():
            for x, y in split.batches(batch):
                loss = F.cross_entropy(forward(x, task_id), y, reduction="sum") / len(split)
                gradients = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
                torch._foreach_add_(sums, gradients)
        return {name: total.flatten(1) for name, total in zip(weights, sums, strict=True)}
