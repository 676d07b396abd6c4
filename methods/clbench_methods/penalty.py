"""What EWC, SI and MAS share: a spring from each parameter to where old tasks left it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from clbench import Task, Training, option, overridable
from clbench.kit import fit, shared_parameters
from clbench_methods.classic import Classic

STRENGTH = "How hard the method holds on to what earlier tasks learned."
IMPORTANCE_IMAGES = "Images from which a parameter's importance is measured. none: all."


class Penalised(Classic):
    """L = CE + strength · Σᵢ Ωᵢ (θᵢ − θ*ᵢ)², with the importance Ω and the anchor θ* in `state`."""

    class Options(Training):
        strength: float = option(1.0, STRENGTH, ge=0)

    options: Options
    factor = 1.0  # of the penalty, as its paper writes it

    def setup(self) -> None:
        self.parameters = shared_parameters(self.network, self.options)
        self.state = {
            "importance": {name: torch.zeros_like(p) for name, p in self.parameters.items()},
            "anchor": {name: p.detach().clone() for name, p in self.parameters.items()},
        }

    def learn(self, task: Task) -> None:
        fit(self.network, task, self.options, adjust=self.add_penalty if task.index else None)
        self.consolidate(self.importance(task))

    def importance(self, task: Task) -> Mapping[str, Tensor]:
        raise NotImplementedError

    def add_penalty(self) -> None:
        """To the gradients, where it costs a fraction of what it would in the loss."""
        weight = 2 * self.factor * self.options.strength
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                drift = parameter.detach() - self.state["anchor"][name]
                parameter.grad.addcmul_(self.state["importance"][name], drift, value=weight)

    @overridable
    def consolidate(self, importance: Mapping[str, Tensor]) -> None:
        """Add a task's importance, and anchor the parameters where they are."""
        for name, parameter in self.parameters.items():
            self.state["importance"][name] += importance[name]
            self.state["anchor"][name].copy_(parameter.detach())
