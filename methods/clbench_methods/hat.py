"""HAT: each task learns which units it uses, and the weights between used units then freeze."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import count, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clbench import Batch, Method, Preset, Task, UsageError, option, overridable
from clbench.kit import fit, unprotected
from clbench_methods.benchmarks import PUBLISHED
from clbench_methods.sgd import SCHEDULE, SGD_RATES, PlainSgd

CODE = "HAT's code"
HEAD = "head"
EMBEDDING_LIMIT, COSH_LIMIT = 6, 50

Gates = dict[str, Tensor]  # by the layer whose inputs they multiply


class Hat(Method):
    """Hard attention to the task: gates a = σ(s·e) on units, annealed until they are binary."""

    class Options(PlainSgd):
        sharpness: float = option(400.0, "s_max: the gates' slope at the end of an epoch.", ge=1)
        sparsity: float = option(0.75, "c: the price of using units that were free.", ge=0)

    options: Options
    presets = (
        *SCHEDULE,
        Preset(CODE, "paper", PUBLISHED, lr=0.05, epochs=200, batch_size=64, schedule="plateau"),
        Preset(CODE, "paper", PUBLISHED, patience=5, lr_divisor=3, min_lr=1e-4),
    )
    search_space = SGD_RATES
    citation = "Serrà et al., Hard Attention to the Task, ICML 2018"

    def setup(self) -> None:
        network = self.network
        if any(getattr(layer, "groups", 1) > 1 for layer in network.layers.values()):
            raise UsageError("cannot gate the inputs of a grouped convolution.")
        # Where layers form one chain, a layer's gated inputs are the outputs of the one before.
        # Elsewhere an output may reach many layers, so it always counts as used.
        self.feeds = dict(pairwise([*network.layers, HEAD])) if is_chain(network.trunk) else {}
        weights = network.weights | {HEAD: network.head(0)[:, : -network.head_bias or None]}
        self.inputs = {name: weight.shape[1] for name, weight in [*weights.items()][1:]}
        units = self.inputs | {fed: len(weights[name]) for name, fed in self.feeds.items()}
        used = {name: torch.zeros(size, device=network.device) for name, size in units.items()}
        self.state = {"embeddings": [], "used": used}

    def learn(self, task: Task) -> None:
        network, options, used = self.network, self.options, self.state["used"]
        embeddings = {name: torch.randn_like(units) for name, units in used.items()}
        for embedding in embeddings.values():
            # A pretrained network starts with all its units on.
            (embedding.abs_() if network.pretrained else embedding).requires_grad_()
        self.state["embeddings"].append(embeddings)
        movable = {name: self.movable(name, weight) for name, weight in network.weights.items()}
        unused: Tensor = 1 - torch.cat([*used.values()])
        slopes = annealed(options.sharpness, len(task.train.batch_sizes(options.batch_size)))
        slope = options.sharpness

        def loss(batch: Batch) -> Tensor:
            nonlocal slope
            slope = next(slopes)
            gates = self.gates(task.index, slope)
            taken = torch.cat([gates[name] for name in used]) @ unused / unused.sum().clamp(1e-6)
            logits = self.gated(batch.x, task.index, gates)
            return F.cross_entropy(logits, batch.y) + taken.mul(options.sparsity)

        def adjust() -> None:
            for name, weight in network.weights.items():
                if weight.grad is not None:
                    weight.grad *= movable[name]
            for e in embeddings.values():  # undo the sigmoid's saturation
                steep = (slope * e.detach()).clamp(-COSH_LIMIT, COSH_LIMIT).cosh()
                if e.grad is not None:
                    e.grad *= options.sharpness / slope * (steep + 1) / (e.detach().cosh() + 1)

        def after_step() -> None:
            for embedding in embeddings.values():
                embedding.detach().clamp_(-EMBEDDING_LIMIT, EMBEDDING_LIMIT)

        fit(
            network,
            task,
            options,
            parameters=[
                *network.weights.values(),
                *embeddings.values(),
                *unprotected(network, task, options),
            ],
            forward=self.predict,
            loss=loss,
            adjust=adjust,
            after_step=after_step,
        )
        for name, gate in self.gates(task.index, options.sharpness).items():
            used[name] = used[name].maximum(gate.detach())
        self.record("capacity", used=torch.cat([*used.values()]).mean())

    def predict(self, x: Tensor, task_id: int) -> Tensor:
        return self.gated(x, task_id, self.gates(task_id, self.options.sharpness))

    @overridable
    def gates(self, task_id: int, slope: float) -> Gates:
        """A task's gates a = σ(s·e), by layer."""
        return {
            name: (slope * e).sigmoid() for name, e in self.state["embeddings"][task_id].items()
        }

    def gated(self, x: Tensor, task_id: int, gates: Mapping[str, Tensor]) -> Tensor:
        network = self.network
        with ExitStack() as hooks:
            for name in gates.keys() - {HEAD}:
                hook = partial(multiply, self.spread(name, gates[name]))
                hooks.enter_context(network.layers[name].register_forward_pre_hook(hook))
            features = network.features(x, task_id)
        gate = F.pad(self.spread(HEAD, gates[HEAD]), (0, int(network.head_bias)), value=1)
        return F.linear(features * gate, network.head(task_id))

    def spread(self, name: str, units: Tensor) -> Tensor:
        """After a flattening, a channel's value stands at each of its positions."""
        return units[:, None].expand(-1, self.inputs[name] // len(units)).flatten()

    def movable(self, name: str, weight: Tensor) -> Tensor:
        """1 − min(m_out, m_in), where m is how much earlier tasks use a unit."""
        used = self.state["used"]
        always = weight.new_full((1,), float(len(self.state["embeddings"]) > 1))
        outputs = used[self.feeds[name]] if name in self.feeds else always
        inputs = self.spread(name, used[name]) if name in used else always
        share: Tensor = 1 - torch.minimum(outputs[:, None], inputs)
        return share.view(*share.shape, *[1] * (weight.ndim - 2))


def annealed(most: float, steps: int) -> Iterator[float]:
    """s rises from 1/s_max to s_max within each epoch."""
    for step in count():
        yield 1 / most + (most - 1 / most) * (step % steps) / max(steps - 1, 1)


def multiply(gate: Tensor, layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] * (gate if isinstance(layer, nn.Linear) else gate[:, None, None])


def is_chain(module: nn.Module) -> bool:
    """Whether every layer with weights lies in nothing but `Sequential`s."""
    if isinstance(module, nn.Sequential):
        return all(map(is_chain, module))
    return not any(p.ndim > 1 for child in module.children() for p in child.parameters())
