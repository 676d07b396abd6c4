"""WSN: each task learns a subnetwork, which may reuse earlier weights but not change them."""

from collections.abc import Iterable
from typing import ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor
from torch.nn import functional as F

from clbench import Batch, Between, Method, Preset, Task, Training, Traits, option, overridable
from clbench.kit import (
    Score,
    fit,
    masked,
    pack,
    random_scores,
    supermask,
    top_k,
    unpack,
    unprotected,
)
from clbench_methods.benchmarks import (
    CIFAR,
    FIVE,
    MINI,
    PRETRAINED_ADAM,
    PUBLISHED,
    SUPERCLASSES,
    TINY,
    VIT,
    leaf_epochs,
    tuned_rates,
)

Mask = dict[str, Tensor]  # packed, by weight name

CODE = "LEAF's code"
SCHEDULE = (
    # Accuracy on 27 validation digits reaches 100% at once, and then cannot tell epochs apart.
    Preset("ours", None, "digits", lr=0.01, monitor="loss"),
    *leaf_epochs(CODE),
    Preset(CODE, "paper", PUBLISHED, schedule="plateau", lr=1e-3, patience=6, min_lr=1e-5),
    # LEAF's code gives Adam 0.1 on these two, which is far worse on validation data.
    Preset("WSN's paper", "paper", MINI + FIVE, lr=1e-3),
    Preset(CODE, "paper", MINI, patience=5),
    Preset(CODE, "paper", TINY, batch_size=10, min_lr=1e-6),
    *PRETRAINED_ADAM,
)
ADAM_RATES = {"lr": Between(1e-4, 3e-2, log=True)}


class Wsn(Method):
    """Winning subnetworks: a learned mask for each task, over weights that freeze once used."""

    class Options(Training):
        capacity: float = option(0.3, "The fraction of each layer that a task uses.", gt=0, le=1)

        @model_validator(mode="after")
        def _frozen_weights_stay(self) -> Self:
            if self.weight_decay or self.carry_optimizer:
                cause = "weight decay" if self.weight_decay else "carry_optimizer"
                raise ValueError(f"{cause} would change the weights of earlier tasks")
            return self

    options: Options
    presets: ClassVar[tuple[Preset, ...]] = (
        *SCHEDULE,
        Preset(CODE, None, CIFAR + SUPERCLASSES, capacity=0.3),
        Preset("LEAF's paper", None, MINI + TINY + FIVE, capacity=0.1),
        Preset.pretrained(VIT, capacity=0.9),
        Preset.pretrained(VIT, batch_norm=False, lr=1e-4),
        *tuned_rates(cifar100=0.001, fashion_mnist=0.003),
    )
    search_space = ADAM_RATES
    traits = Traits(forget_free=True)
    citation = "Kang et al., Forget-free Continual Learning with Winning Subnetworks, ICML 2022"

    def setup(self) -> None:
        def initial_scores(weight: Tensor) -> Tensor:
            if self.network.pretrained:
                return weight.detach().abs().requires_grad_()
            return random_scores(weight)

        scores = {name: initial_scores(weight) for name, weight in self.network.weights.items()}
        self.state = {"scores": scores, "masks": {}, "used": self.union([])}

    def learn(self, task: Task) -> None:
        free = unprotected(self.network, task, self.options)
        self.train_subnetwork(task, self.options, self.state["used"], free)
        weights = self.network.weights
        used = sum(int(unpack(self.state["used"][name], w).sum()) for name, w in weights.items())
        self.record("capacity", used=used / sum(w.numel() for w in weights.values()))

    def predict(self, x: Tensor, task_id: int) -> Tensor:
        return self.network.forward(
            x, task_id, masked(self.network.weights, self.state["masks"][task_id])
        )

    @overridable
    def loss(self, batch: Batch, logits: Tensor) -> Tensor | dict[str, Tensor]:
        """The loss of a training batch, or its terms by name, from its logits under the mask."""
        return F.cross_entropy(logits, batch.y)

    def train_subnetwork(
        self, task: Task, options: Training, protected: Mask, free: list[Tensor], label: str = ""
    ) -> Score:
        """Learn the task's mask, and those weights under it that are not `protected`."""
        weights, scores = self.network.weights, self.state["scores"]
        frozen = {name: unpack(protected[name], weight) for name, weight in weights.items()}
        k = {name: max(1, round(self.options.capacity * w.numel())) for name, w in weights.items()}

        def forward(x: Tensor, task_id: int) -> Tensor:
            chosen = {
                name: supermask(weight, scores[name], k[name], frozen[name], bf16=self.network.bf16)
                for name, weight in weights.items()
            }
            return self.network.forward(x, task_id, chosen)

        trained = [*weights.values(), *scores.values(), *free]
        score = fit(
            self.network,
            task,
            options,
            parameters=trained,
            forward=forward,
            loss=lambda batch: self.loss(batch, forward(batch.x, batch.task_id)),
            label=label,
        )
        mask = {name: pack(top_k(scores[name], k[name])) for name in weights}
        self.state["masks"][task.index] = mask
        self.state["used"] = self.union([protected, mask])
        return score

    def union(self, masks: Iterable[Mask]) -> Mask:
        union = {
            n: pack(torch.zeros_like(w, dtype=torch.bool)) for n, w in self.network.weights.items()
        }
        for mask in masks:
            for name in union:
                union[name] |= mask[name]
        return union
