"""EWC: a parameter is held in proportion to its Fisher information on the earlier tasks."""

from collections.abc import Iterator, Mapping
from typing import Literal

import torch
from torch import Tensor

from clbench import Preset, Task, option, overridable
from clbench.kit import sensitivity
from clbench_methods.classic import HSU
from clbench_methods.penalty import IMPORTANCE_IMAGES, Penalised


class Ewc(Penalised):
    """Elastic weight consolidation: L = CE + (λ/2) Σₖ Σᵢ Fₖᵢ (θᵢ − θ*ₖᵢ)², over old tasks k."""

    class Options(Penalised.Options):
        online: bool = option(False, "Online EWC: one anchor, at the end of the latest task.")
        gamma: float = option(1.0, "Online: F ← γF + the new task's F.", ge=0, le=1)
        fisher: Literal["sampled", "exact", "predicted", "true"] = option(
            "sampled",
            "The labels in the Fisher: one drawn from the network, all weighted by their"
            " probability, the likeliest, or the true one weighted by its probability.",
        )
        importance_images: int | None = option(1000, IMPORTANCE_IMAGES, ge=1)

    options: Options
    factor = 1 / 2
    presets = (  # twice Hsu's, whose penalty has no ½
        *Penalised.presets,
        Preset(HSU, strength=200),
        Preset(HSU, strength=1200).only_in("class"),
    )
    citation = (
        "Kirkpatrick et al., Overcoming Catastrophic Forgetting in Neural Networks, PNAS 2017"
    )

    @overridable
    def importance(self, task: Task) -> Mapping[str, Tensor]:
        """F = mean over x of Σ_y w_y (∂ log p(y|x) / ∂θ)²."""
        sample = task.train.sample(self.options.importance_images or len(task.train))
        return sensitivity(
            self.network, sample, task.index, self.parameters, self.log_likelihoods, torch.square
        )

    def log_likelihoods(self, logits: Tensor, y: Tensor) -> Iterator[Tensor]:
        """√w_y · log p(y|x), for each label that counts."""
        log_p = logits.log_softmax(1)
        p = log_p.detach().exp()
        match self.options.fisher:
            case "exact":
                yield from (p.sqrt() * log_p).T
            case "true":
                yield (p.sqrt() * log_p).gather(1, y[:, None])
            case "predicted":
                yield log_p.gather(1, p.argmax(1, keepdim=True))
            case "sampled":
                yield log_p.gather(1, p.multinomial(1))

    def consolidate(self, importance: Mapping[str, Tensor]) -> None:
        if self.options.online:
            for total in self.state["importance"].values():
                total *= self.options.gamma
            super().consolidate(importance)
            return
        # The springs of all tasks pull as one, of stiffness ΣFₖ, towards ΣFₖθ*ₖ / ΣFₖ.
        for name, parameter in self.parameters.items():
            total = self.state["importance"][name].add_(importance[name])
            share = (importance[name] / total).where(total > 0, 1)
            self.state["anchor"][name].lerp_(parameter.detach(), share)
