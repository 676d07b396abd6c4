"""SupSup: the weights stay random for ever, and each task learns which of them to switch on."""

import math
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor
from torch.nn import functional as F

from clbench import Method, Preset, Task, Training, Traits, UsageError, option, overridable
from clbench.kit import fit, masked, pack, random_scores, supermask, top_k, unpack
from clbench_methods.benchmarks import PUBLISHED, leaf_epochs, tuned_rates
from clbench_methods.wsn import ADAM_RATES

CODE = "SupSup's code"
HEAD = "shared head"  # a key that no parameter of the trunk can have


class SupSup(Method):
    """Supermasks: a learned mask for each task, over signed constants that are never trained."""

    class Options(Training):
        density: float = option(0.3, "The fraction of each layer that a task keeps.", gt=0, le=1)
        density_budget: float | None = option(
            None, "s: keep min(0.5, s·(inputs + outputs) / weights) of a layer instead.", gt=0
        )
        transfer: bool = option(False, "Start from the mean of earlier tasks' final scores.")

        @model_validator(mode="after")
        def _only_scores_train(self) -> Self:
            if self.train_norm:
                raise ValueError("train_norm=true would make another method: only scores train")
            return self

    options: Options
    presets = (
        Preset(CODE, lr=1e-3, weight_decay=1e-4),
        Preset("ours", density=0.3),
        Preset("ours", None, "digits", lr=0.01, monitor="loss"),
        Preset(CODE, "paper", PUBLISHED, schedule="cosine", keep="last"),
        *leaf_epochs("ours"),
        *tuned_rates(cifar100=0.001, fashion_mnist=0.001),
    )
    search_space = {**ADAM_RATES, "density": (0.1, 0.3, 0.5)}  # noqa: RUF012
    traits = Traits(forget_free=True, stores_weights=False)
    citation = "Wortsman et al., Supermasks in Superposition, NeurIPS 2020"

    def setup(self) -> None:
        if self.network.pretrained:
            raise UsageError(
                "SupSup needs random weights, and would discard the pretrained ones."
                " Add --set backbone.pretrained=false."
            )
        signs = {name: pack(torch.rand_like(w) < 0.5) for name, w in self.templates().items()}
        self.state = {"signs": signs, "masks": {}, "score_sums": {}}

    def learn(self, task: Task) -> None:
        weights, sums = self.signed_constants(), self.state["score_sums"]
        k = {name: self.kept_count(weight) for name, weight in weights.items()}
        scores = {
            name: (sums[name] / task.index).requires_grad_() if sums else random_scores(weight)
            for name, weight in weights.items()
        }

        def forward(x: Tensor, task_id: int) -> Tensor:
            bf16 = self.network.bf16
            chosen = {n: supermask(w, scores[n], k[n], bf16=bf16) for n, w in weights.items()}
            return self.logits(x, task_id, chosen)

        fit(self.network, task, self.options, parameters=scores.values(), forward=forward)
        self.state["masks"][task.index] = {n: pack(top_k(s, k[n])) for n, s in scores.items()}
        if self.options.transfer:
            sums |= {name: sums.get(name, 0) + s.detach() for name, s in scores.items()}
        self.record("mask", density=sum(k.values()) / sum(w.numel() for w in weights.values()))

    def predict(self, x: Tensor, task_id: int) -> Tensor:
        return self.logits(
            x, task_id, masked(self.signed_constants(), self.state["masks"][task_id])
        )

    def logits(self, x: Tensor, task_id: int, weights: dict[str, Tensor]) -> Tensor:
        head = weights.pop(HEAD)[: len(self.network.head(task_id))]
        return F.linear(self.network.features(x, task_id, weights), head)

    def templates(self) -> dict[str, Tensor]:
        """A tensor of each masked layer's shape. One head, the widest, serves every task."""
        widest = max(map(self.network.head, range(self.task_count)), key=len)
        return self.network.weights | {HEAD: widest}

    def signed_constants(self) -> dict[str, Tensor]:
        """W = ±√(2 / fan_in)."""
        weights = {}
        for name, like in self.templates().items():
            size = math.sqrt(2 / like[0].numel())
            positive = unpack(self.state["signs"][name], like).to(like.dtype)
            weights[name] = positive.mul_(2 * size).sub_(size)
        return weights

    @overridable
    def kept_count(self, weight: Tensor) -> int:
        """How many of a layer's weights a task's mask keeps."""
        density, budget = self.options.density, self.options.density_budget
        if budget is not None:
            density = min(0.5, budget * sum(weight.shape[:2]) / weight.numel())
        # n − ⌊(1 − k)·n⌋. Rounding first keeps 0.3·10 from counting as more than 3.
        return max(1, math.ceil(round(density * weight.numel(), 6)))
