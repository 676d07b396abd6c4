"""The input subspaces of a network's layers.

A weight counts as an m×d matrix, a basis is d×k with orthonormal columns, and a representation
matrix R is d×columns.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clbench.api.network import Layer, Network
from clbench.core.errors import UsageError

NEGLIGIBLE = 1e-12  # of R's energy: a direction with less is rounding noise
CHUNK = 4096  # columns held in float64 at once


class Spectrum(NamedTuple):
    """How the energy ‖R‖² divides between a basis and the directions that it lacks."""

    total: float
    old: Tensor  # ‖mᵢᵀR‖² for each column of the basis
    new: Tensor  # σᵢ² of the residual R − MMᵀR, descending
    directions: Tensor  # the residual's uᵢ, as columns


def empty_bases(network: Network) -> dict[str, Tensor]:
    """A d×0 basis for each layer. A layer whose inputs have no one subspace is refused."""
    inputs = _inputs(network, torch.zeros(2, *network.shape, device=network.device), 0, {})
    for name, layer in network.layers.items():
        if getattr(layer, "groups", 1) > 1:
            problem = "is a grouped convolution"
        elif type(layer).forward not in (nn.Linear.forward, nn.Conv2d.forward):
            problem = f"is a {type(layer).__name__}, with a forward pass of its own"
        elif len(inputs[name]) != 1:
            problem = f"is called {len(inputs[name])} times in a forward pass"
        else:
            continue
        raise UsageError(
            f"cannot project the layer {name.removesuffix('.weight')}, which {problem}."
        )
    return {name: w.new_zeros(w[0].numel(), 0) for name, w in network.weights.items()}


def representations(
    network: Network,
    x: Tensor,
    task_id: int,
    images: Mapping[str, int] | None = None,
    most_columns: int | None = None,
) -> Iterator[tuple[str, Tensor]]:
    """Each layer's R, from one pass over `x` with the plain weights and no dropout.

    images: how many of the images count, for the layers that it names.
    most_columns: past this many, a random choice of the columns is kept.
    """
    inputs = _inputs(network, x, task_id, images or {})
    for name, layer in network.layers.items():
        matrix = _columns(layer, inputs.pop(name)[0].to(layer.weight.dtype))
        if most_columns and matrix.shape[1] > most_columns:
            matrix = matrix[:, torch.randperm(matrix.shape[1])[:most_columns]]
        yield name, matrix


def spectrum(basis: Tensor, representation: Tensor) -> Spectrum:
    old = basis.double()
    size, columns = representation.shape
    if size <= columns:
        gram = old.new_zeros(size, size)
        for chunk in map(Tensor.double, representation.split(CHUNK, 1)):
            gram.addmm_(chunk, chunk.T)
        along = gram @ old
        total, captured = gram.trace().item(), (old * along).sum(0)
        residual = gram - along @ old.T
        energies, directions = torch.linalg.eigh(residual - old @ (old.T @ residual))
        energies, directions = energies.flip(0), directions.flip(1)
    else:
        matrix = representation.double()
        along = old.T @ matrix
        total, captured = matrix.square().sum().item(), along.square().sum(1)
        directions, values, _ = torch.linalg.svd(matrix - old @ along, full_matrices=False)
        energies = values.square()

    count = min(int((energies > NEGLIGIBLE * total).sum()), size - old.shape[1])
    new = directions[:, :count]
    new = torch.linalg.qr(new - old @ (old.T @ new)).Q  # rounding leaves a trace of the basis
    return Spectrum(total, captured, energies[:count], new.to(basis.dtype))


def shortest_prefix(energies: Tensor, wanted: float) -> int:
    """How many of the first energies it takes to reach `wanted`; all, if they fall short."""
    return int((energies.cpu().cumsum(0) - energies.cpu() < wanted).sum())


def _inputs(
    network: Network, x: Tensor, task_id: int, images: Mapping[str, int]
) -> dict[str, list[Tensor]]:
    inputs: dict[str, list[Tensor]] = {name: [] for name in network.layers}

    def keep(name: str, layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs[name].append(arguments[0][: images.get(name)].clone())

    with ExitStack() as hooks, torch.no_grad(), network.probing():
        for name, layer in network.layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(keep, name)))
        network.forward(x, task_id)
    return inputs


def _columns(layer: Layer, x: Tensor) -> Tensor:
    """One column for each vector that a row of the layer's weight is multiplied with."""
    if isinstance(layer, nn.Linear):
        return x.reshape(-1, layer.in_features).T
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    padded = F.pad(x, layer._reversed_padding_repeated_twice, mode)
    patches = F.unfold(padded, layer.kernel_size, layer.dilation, stride=layer.stride)
    return patches.transpose(0, 1).flatten(1)
