"""How strongly a function of each example's logits depends on each parameter."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from copy import deepcopy

import torch
from torch import Tensor, nn

from clbench.api.network import Network
from clbench.api.task import Split

Objectives = Callable[[Tensor, Tensor], Iterable[Tensor]]
Size = Callable[[Tensor], Tensor]
_PLAIN_LAYERS = (nn.Sequential, nn.Identity, nn.Flatten, nn.Linear, nn.ReLU, nn.Tanh, nn.Dropout)
_AT_ONCE = 1024


def sensitivity(
    network: Network,
    split: Split,
    task_id: int,
    names: Iterable[str],
    objectives: Objectives,
    size: Size,
    batch: int = 1,
) -> dict[str, Tensor]:
    """The mean over examples of Σ size(∂f/∂θ), for each named parameter θ, with no dropout.

    objectives: from logits and labels, the functions f. Each has a value for every example.
    size: `torch.square` or `torch.abs`.
    batch: the gradient is the mean of this many examples' before its size is taken.
    """
    if network.depends_on_batch:  # one example has no batch statistics
        network = deepcopy(network)
        network.statistics.store(len(network.mean), network.device)
        network.gather_statistics(network.forward, split, task_id)
    parameters: dict[str, Tensor] = {name: network.get_parameter(name) for name in names}
    if not parameters:  # as under a frozen trunk with a head for each task
        return {}
    totals = {p: torch.zeros_like(p) for p in parameters.values()}
    if batch == 1 and all(type(layer) in _PLAIN_LAYERS for layer in network.trunk.modules()):
        _add_by_layer(network, split, task_id, objectives, size, totals)
    else:
        for x, y in zip(split.x.split(batch), split.y.split(batch), strict=True):
            for values in objectives(network.forward(x, task_id), y):
                gradients = _gradients(values.mean(), totals)
                for total, gradient in zip(totals.values(), gradients, strict=True):
                    total.add_(size(gradient), alpha=len(y))
    return {name: totals[parameter] / len(split) for name, parameter in parameters.items()}


def _add_by_layer(
    network: Network,
    split: Split,
    task_id: int,
    objectives: Objectives,
    size: Size,
    totals: Mapping[Tensor, Tensor],
) -> None:
    """One example's gradient of a linear layer is δaᵀ, so the sizes sum to size(Δ)ᵀ size(A)."""

    def watch(layer: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> None:
        def add(deltas: Tensor) -> None:
            sizes = size(deltas.to(layer.weight.dtype))
            totals[layer.weight].addmm_(sizes.T, size(inputs[0].detach().to(sizes.dtype)))
            if layer.bias in totals:
                totals[layer.bias].add_(sizes.sum(0))

        output.register_hook(add)

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Linear) and layer.weight in totals:
                hooks.enter_context(layer.register_forward_hook(watch))
        for x, y in split.batches(_AT_ONCE):
            for values in objectives(network.forward(x, task_id), y):
                _gradients(values.sum(), totals)


def _gradients(value: Tensor, parameters: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(value, [*parameters], retain_graph=True, materialize_grads=True)
