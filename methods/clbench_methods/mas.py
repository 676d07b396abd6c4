"""MAS: a parameter is held in proportion to how much the logits of earlier tasks depend on it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from clbench import Preset, Task, option, overridable
from clbench.kit import sensitivity
from clbench_methods.classic import HSU
from clbench_methods.penalty import IMPORTANCE_IMAGES, Penalised


class Mas(Penalised):
    """Memory aware synapses: L = CE + λ Σᵢ Ωᵢ (θᵢ − θ*ᵢ)², where Ω needs no labels."""

    class Options(Penalised.Options):
        importance_images: int | None = option(1000, IMPORTANCE_IMAGES, ge=1)
        importance_batch: int = option(
            1, "Images whose gradients are averaged before their size is taken.", ge=1
        )

    options: Options
    presets = (*Penalised.presets, Preset(HSU, strength=1))
    citation = "Aljundi et al., Memory Aware Synapses: Learning What (Not) to Forget, ECCV 2018"

    @overridable
    def importance(self, task: Task) -> Mapping[str, Tensor]:
        """Ω = mean over x of |∂(mean of z(x)²) / ∂θ|."""
        return sensitivity(
            self.network,
            task.train.sample(self.options.importance_images or len(task.train)),
            task.index,
            self.parameters,
            lambda logits, y: [logits.square().mean(1)],
            torch.abs,
            self.options.importance_batch,
        )
