"""PackNet: a task trains the free weights, keeps the largest of them, and frees the rest."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from clbench import Method, Preset, Task, Training, Traits, option, overridable
from clbench.kit import fit, top_k, unprotected
from clbench_methods.wsn import ADAM_RATES, SCHEDULE

FREE = torch.iinfo(torch.int16).max  # in place of an owner


class PackNet(Method):
    """Iterative pruning: train, prune, retrain and freeze, so that each weight has one owner."""

    class Options(Training):
        pruned: float | None = option(
            None,
            "The share of its weights that a task frees. none: all tasks get equally many.",
            ge=0,
            lt=1,
        )

        @model_validator(mode="after")
        def _frozen_weights_stay(self) -> Self:
            if self.weight_decay or self.carry_optimizer:
                raise ValueError("weight decay or carried moments would change frozen weights")
            return self

    options: Options
    presets = (*SCHEDULE, Preset.pretrained("PackNet's paper", pruned=0.5))
    search_space = ADAM_RATES
    traits = Traits(forget_free=True)
    citation = "Mallya and Lazebnik, PackNet: Adding Multiple Tasks to a Single Network, CVPR 2018"

    def setup(self) -> None:
        weights = self.network.weights.items()
        self.state = {
            "owners": {n: torch.full_like(w, FREE, dtype=torch.int16) for n, w in weights}
        }

    def learn(self, task: Task) -> None:
        self.train(task, FREE, "")
        self.prune(task)
        self.train(task, task.index, "pruned")

    def predict(self, x: Tensor, task_id: int) -> Tensor:
        owners, weights = self.state["owners"], self.network.weights
        shown = {name: weight.where(owners[name] <= task_id, 0) for name, weight in weights.items()}
        return self.network.forward(x, task_id, shown)

    def train(self, task: Task, owner: int, label: str) -> None:
        """Only the weights of this owner move. The freed ones are 0, and so take no part."""
        weights = self.network.weights
        moves = {name: owners == owner for name, owners in self.state["owners"].items()}

        def adjust() -> None:
            for name, weight in weights.items():
                if weight.grad is not None:
                    weight.grad *= moves[name]

        trained = [*weights.values(), *unprotected(self.network, task, self.options)]
        fit(self.network, task, self.options, parameters=trained, adjust=adjust, label=label)

    @overridable
    def prune(self, task: Task) -> None:
        """Give the task the largest of the free weights, and set the rest to 0."""
        pruned = self.options.pruned
        kept = 1 / (self.task_count - task.index) if pruned is None else 1 - pruned
        for name, weight in self.network.weights.items():
            owners = self.state["owners"][name]
            free = owners == FREE
            if count := round(kept * int(free.sum())):
                largest = top_k(weight.detach()[free], count)
                owners[free] = torch.where(largest, task.index, FREE).to(owners.dtype)
            weight.detach().masked_fill_(owners == FREE, 0)
