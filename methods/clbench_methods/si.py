"""SI: a parameter is held in proportion to what its movement did for the loss of earlier tasks."""

import torch
from torch import Tensor

from clbench import Preset, Task, option
from clbench.kit import fit
from clbench_methods.classic import HSU
from clbench_methods.penalty import Penalised


class Si(Penalised):
    """Synaptic intelligence: L = CE + c Σᵢ Ωᵢ (θᵢ − θ*ᵢ)², with Ω summed along training's path."""

    class Options(Penalised.Options):
        damping: float = option(0.1, "ξ: added to a parameter's squared movement.", gt=0)

    options: Options
    presets = (
        *Penalised.presets,
        # The importance is summed over every step, so none of them may be undone.
        *(Preset("ours", protocol, keep="last") for protocol in (None, "fast")),
        Preset(HSU, strength=300),
        Preset(HSU, strength=3000).only_in("domain"),
        Preset(HSU, strength=600).only_in("class"),
    )
    citation = (
        "Zenke, Poole and Ganguli, Continual Learning Through Synaptic Intelligence, ICML 2017"
    )

    def learn(self, task: Task) -> None:
        parameters = self.parameters
        path = {name: torch.zeros_like(p) for name, p in parameters.items()}  # ω
        before: dict[str, tuple[Tensor, Tensor]] = {}

        def adjust() -> None:
            for name, p in parameters.items():
                if p.grad is not None:  # g is the gradient without the penalty
                    before[name] = p.detach().clone(), p.grad.clone()
            if task.index:
                self.add_penalty()

        def after_step() -> None:
            """ω ← ω − g ⊙ Δθ."""
            for name, (start, gradient) in before.items():
                path[name].addcmul_(gradient, start.sub_(parameters[name].detach()))

        fit(self.network, task, self.options, adjust=adjust, after_step=after_step)
        moved = {name: p.detach() - self.state["anchor"][name] for name, p in parameters.items()}
        self.consolidate({n: path[n] / (moved[n].square() + self.options.damping) for n in path})
        for importance in self.state["importance"].values():
            importance.clamp_(min=0)  # a negative one would push its parameter away
