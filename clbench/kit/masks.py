"""Binary masks over weights: choosing them by score, and storing them at one bit each."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import kernels


def random_scores(weight: Tensor) -> Tensor:
    """Scores drawn as PyTorch draws a weight: uniform within ±1/√fan_in."""
    bound = 1 / math.sqrt(weight[0].numel())
    return weight.new_empty(weight.shape).uniform_(-bound, bound).requires_grad_()


def top_k(scores: Tensor, k: int) -> Tensor:
    """True at the k largest |scores|. Ties go to the lower flat index."""
    if _fused(scores):
        return _keep_largest(torch.ones_like(scores), scores, k, scores.dtype)[0].bool()
    magnitudes = scores.detach().abs().flatten()
    threshold = magnitudes.topk(k, sorted=False).values.min()
    above, tied = magnitudes > threshold, magnitudes == threshold
    return (above | (tied & (tied.cumsum(0) <= k - above.sum()))).view(scores.shape)


def supermask(
    weight: Tensor, scores: Tensor, k: int, frozen: Tensor | None = None, *, bf16: bool = False
) -> Tensor:
    """θ ⊙ m, where m = top_k(s, k), with straight-through gradients.

    For the result's gradient g, the scores get g ⊙ θ ⊙ sign(s), also where m is 0. The weight
    gets g ⊙ m, and 0 where `frozen` is true.

    bf16: the result goes to a network that computes in bf16, so it may save the conversion.
    """
    if _fused(weight):
        dtype = torch.bfloat16 if bf16 else weight.dtype
        masked: Tensor = _FusedSupermask.apply(weight, scores, k, frozen, dtype)
    else:
        masked = _Supermask.apply(weight, scores, k, frozen)
    return masked


class _Supermask(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, scores: Tensor, k: int, frozen: Tensor | None) -> Tensor:
        mask = top_k(scores, k)
        ctx.save_for_backward(weight, scores, mask if frozen is None else mask & ~frozen)
        return weight.where(mask, 0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, scores, trainable = ctx.saved_tensors
        for_weight = gradient.where(trainable, 0) if ctx.needs_input_grad[0] else None
        return for_weight, gradient * weight * scores.sign(), None, None


class _FusedSupermask(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, scores: Tensor, k: int, frozen: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        kept, ctx.selection = _keep_largest(weight, scores, k, dtype)
        ctx.save_for_backward(weight, frozen)
        return kept

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, frozen = ctx.saved_tensors
        kernel, for_scores = kernels.load("selection"), weight.new_empty(weight.shape)
        if not ctx.needs_input_grad[0]:
            kernel.score_gradient(*map(_flat, (for_scores, gradient, weight)), ctx.selection[0])
            return None, for_scores, None, None, None
        for_weight = weight.new_empty(weight.shape)
        frozen = torch.zeros_like(weight, dtype=torch.bool) if frozen is None else frozen
        arrays = map(_flat, (for_weight, for_scores, gradient, weight, frozen.view(torch.uint8)))
        kernel.both_gradients(*arrays, *ctx.selection)
        return for_weight, for_scores, None, None, None


def _fused(tensor: Tensor) -> bool:
    return kernels.suits(tensor) and tensor.dtype == torch.float32


def _keep_largest(
    values: Tensor, scores: Tensor, k: int, dtype: torch.dtype
) -> tuple[Tensor, tuple[Any, int, int]]:
    kept, bits = torch.empty(values.shape, dtype=dtype), _flat(scores).view("int32")
    selection = kernels.load("selection").keep_largest(_flat(kept), _flat(values), bits, k)
    return kept, (bits, *selection)


def _flat(tensor: Tensor) -> Any:
    return kernels.array(tensor).reshape(-1)


def pack(mask: Tensor) -> Tensor:
    """A mask as flat uint8, lowest bit first. `&`, `|` and `~` work on the packed form."""
    bits = F.pad(mask.flatten().to(torch.uint8), (0, -mask.numel() % 8)).view(-1, 8)
    return (bits << _bit_positions(mask)).sum(1, dtype=torch.uint8)


def unpack(packed: Tensor, like: Tensor) -> Tensor:
    """The boolean mask that `pack` was given, in the shape of `like`."""
    words = _bits_of_bytes(packed.device).index_select(0, packed.int())
    return words.view(torch.bool)[: like.numel()].view(like.shape)


def masked(weights: Mapping[str, Tensor], packed: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each weight under its packed mask."""
    return {name: weight.where(unpack(packed[name], weight), 0) for name, weight in weights.items()}


@cache
def _bits_of_bytes(device: torch.device) -> Tensor:
    """Each byte's eight booleans, as one 64-bit word."""
    values = torch.arange(256, dtype=torch.uint8, device=device)[:, None]
    return ((values >> _bit_positions(values)) & 1).view(torch.int64).flatten()


def _bit_positions(like: Tensor) -> Tensor:
    return torch.arange(8, dtype=torch.uint8, device=like.device)
