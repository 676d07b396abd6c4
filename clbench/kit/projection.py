"""Forward passes whose weight gradients come out projected, each in its cheapest exact form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clbench.api.network import Layer, Network
from clbench.kit.loop import Forward


class Scaling(NamedTuple):
    """Adds W·B·(Q − I)·Bᵀ to a layer's weight W."""

    basis: Tensor  # B, d×r
    matrix: Tensor  # Q, r×r


class Constraint:
    """Runs one layer with its weight under `scalings`, and its gradient G as G − G·M·Mᵀ.

    protected: M, with orthonormal columns. None leaves the gradient as it is.
    """

    def __init__(
        self, layer: Layer, protected: Tensor | None = None, scalings: Sequence[Scaling] = ()
    ) -> None:
        self._layer, self._scalings = layer, scalings
        weight = layer.weight.detach().flatten(1)
        self._projector = _Projector(weight.T[:, :0] if protected is None else protected)
        # W·B cannot change while B is protected, and the gradient through it is projected away.
        self._products = [
            weight @ basis if protected is not None and self._projector.removes(basis) else None
            for basis, _ in scalings
        ]

    def __call__(self, x: Tensor) -> Tensor:
        layer = self._layer
        weight = layer.weight.detach() if self._projector.removes_all else layer.weight
        if isinstance(layer, nn.Linear) and x[..., 0].numel() < layer.out_features:
            # The batch has fewer rows than the weight, so scale and project the batch instead.
            out: Tensor = _ProjectedLinear.apply(self._scaled_input(x), weight, self._projector)
            return out if layer.bias is None else out + layer.bias
        rows = _ProjectedGradient.apply(weight.flatten(1), self._projector)
        effective = self._scaled_weight(rows).view(weight.shape)
        apply = F.linear if isinstance(layer, nn.Linear) else layer._conv_forward
        return apply(x, effective, layer.bias)

    def _scaled_weight(self, weight: Tensor) -> Tensor:
        effective = weight
        for (basis, matrix), product in zip(self._scalings, self._products, strict=True):
            along = weight @ basis if product is None else product
            effective = effective + (along @ matrix - along) @ basis.T
        return effective

    def _scaled_input(self, x: Tensor) -> Tensor:
        scaled = x
        for basis, matrix in self._scalings:
            along = x @ basis
            scaled = scaled + (along @ matrix.T - along) @ basis.T
        return scaled


def constrained(network: Network, constraints: Mapping[str, Constraint]) -> Forward:
    """The network's forward pass under these constraints, which it looks up at every call."""

    def forward(x: Tensor, task_id: int) -> Tensor:
        for name, constraint in constraints.items():
            vars(network.layers[name])["forward"] = constraint
        try:
            return network.forward(x, task_id)
        finally:
            for name in constraints:
                del network.layers[name].forward

    return forward


class _Projector:
    """Takes a basis out of rows, through the basis or its complement, whichever is narrower."""

    def __init__(self, basis: Tensor) -> None:
        size, rank = basis.shape
        self.removes_all, self.is_complement = rank == size, rank > size / 2
        if self.is_complement:
            basis = torch.linalg.qr(basis.double(), mode="complete").Q[:, rank:].to(basis.dtype)
        self.basis = basis.contiguous()

    def __call__(self, rows: Tensor) -> Tensor:
        if self.is_complement:
            return rows @ self.basis @ self.basis.T
        if not self.basis.numel():
            return rows
        return rows.addmm(rows @ self.basis, self.basis.T, alpha=-1)

    def removes(self, basis: Tensor) -> bool:
        return bool((self(basis.T).norm(dim=1) < 1e-4).all())


class _ProjectedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, projector: _Projector) -> Tensor:
        ctx.projector = projector
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.projector(gradient), None


class _ProjectedLinear(torch.autograd.Function):
    """G = ΔᵀX, so projecting the rows of X projects G."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, projector: _Projector) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.projector = projector
        return F.linear(x, weight)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x = delta @ weight.to(delta.dtype) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return for_x, None, None
        # In the weight's precision even under bf16, or the step would not be orthogonal.
        deltas, rows = (t.reshape(-1, t.shape[-1]).to(weight.dtype) for t in (delta, x))
        return for_x, deltas.T @ ctx.projector(rows), None
