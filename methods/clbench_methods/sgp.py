"""SGP: GPM in which a step may go some way along the less important of the old directions."""

import torch
from torch import Tensor

from clbench import Preset, Task, option
from clbench.kit import fit, shortest_prefix, spectrum, unprotected
from clbench_methods.benchmarks import CIFAR, SUPERCLASSES
from clbench_methods.gpm import Gpm

CODE = "SGP's code"


class Sgp(Gpm):
    """Scaled gradient projection: G ← G − G M diag(λ) Mᵀ, with an importance λ for each vector."""

    class Options(Gpm.Options):
        scaling: float = option(10.0, "α: as it grows, every λ nears 1, which is GPM.", ge=0)

    options: Options
    presets = (
        *Gpm.presets,
        Preset(CODE, None, CIFAR, scaling=10),
        Preset(CODE, None, SUPERCLASSES, scaling=3),
        Preset(CODE, "paper", CIFAR, lr=0.05),
    )
    citation = "Saha and Roy, Continual Learning with Scaled Gradient Projection, AAAI 2023"

    def setup(self) -> None:
        super().setup()
        self.state["importance"] = {n: m.new_zeros(0) for n, m in self.state["memory"].items()}

    def train(self, task: Task) -> None:
        weights = self.network.weights

        def adjust() -> None:
            for name, weight in weights.items():
                assert weight.grad is not None
                gradient, basis = weight.grad.view(len(weight), -1), self.state["memory"][name]
                along = (gradient @ basis) * self.state["importance"][name]
                gradient.addmm_(along, basis.T, alpha=-1)

        trained = [*weights.values(), *unprotected(self.network, task, self.options)]
        fit(self.network, task, self.options, parameters=trained, adjust=adjust)

    def update_memory(self, task: Task, name: str, representation: Tensor, share: float) -> None:
        """λᵢ = (α + 1)σᵢ / (ασᵢ + max σ). An old vector's is added to its stored one, up to 1."""
        memory, alpha = self.state["memory"], self.options.scaling
        total, old, new, directions = spectrum(memory[name], representation)
        added = shortest_prefix(new, share * total - old.sum().item())
        memory[name] = torch.cat([memory[name], directions[:, :added]], 1)

        sigma = torch.cat([old.clamp(min=0), new[:added]]).sqrt()
        if not sigma.any():  # the layer had no input
            return
        importance = ((alpha + 1) * sigma / (alpha * sigma + sigma.max())).to(directions.dtype)
        importance[: len(old)] += self.state["importance"][name]
        self.state["importance"][name] = importance.clamp(max=1)
