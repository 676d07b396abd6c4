"""Binary masks over weights: choosing them by score, and storing them at one bit each."""

import math
from collections.abc import Mapping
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
    magnitudes = scores.detach().abs().flatten()
    threshold = magnitudes.topk(k, sorted=False).values.min()
    above, tied = magnitudes > threshold, magnitudes == threshold
    return (above | (tied & (tied.cumsum(0) <= k - above.sum()))).view(scores.shape)


def supermask(weight: Tensor, scores: Tensor, k: int, frozen: Tensor | None = None) -> Tensor:
    """θ ⊙ m, where m = top_k(s, k), with straight-through gradients.

    For the result's gradient g, the scores get g ⊙ θ ⊙ sign(s), also where m is 0. The weight
    gets g ⊙ m, and 0 where `frozen` is true.
    """
    fused = kernels.suits(weight) and weight.dtype == torch.float32
    masked: Tensor = (_FusedSupermask if fused else _Supermask).apply(weight, scores, k, frozen)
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
    def forward(ctx: Any, weight: Tensor, scores: Tensor, k: int, frozen: Tensor | None) -> Tensor:
        kernel, bits = kernels.load("selection"), _flat(scores).view("int32")
        ctx.selection = bits, *kernel.select(bits, k, torch.get_num_threads())
        ctx.save_for_backward(weight, frozen)
        masked = weight.new_empty(weight.shape)
        kernel.keep(_flat(masked), _flat(weight), *ctx.selection)
        return masked

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kernel, (weight, frozen), g = kernels.load("selection"), ctx.saved_tensors, _flat(gradient)
        for_weight, for_scores = None, weight.new_empty(weight.shape)
        kernel.score_gradient(_flat(for_scores), g, _flat(weight), ctx.selection[0])
        if ctx.needs_input_grad[0]:
            for_weight = weight.new_empty(weight.shape)
            if frozen is None:
                kernel.keep(_flat(for_weight), g, *ctx.selection)
            else:
                kernel.weight_gradient(_flat(for_weight), g, _flat(frozen), *ctx.selection)
        return for_weight, for_scores, None, None


def _flat(tensor: Tensor) -> Any:
    return tensor.detach().contiguous().view(-1).numpy()


def pack(mask: Tensor) -> Tensor:
    """A mask as flat uint8, lowest bit first. `&`, `|` and `~` work on the packed form."""
    bits = F.pad(mask.flatten().to(torch.uint8), (0, -mask.numel() % 8)).view(-1, 8)
    return (bits << _bit_positions(mask)).sum(1, dtype=torch.uint8)


def unpack(packed: Tensor, like: Tensor) -> Tensor:
    """The boolean mask that `pack` was given, in the shape of `like`."""
    values = torch.arange(256, dtype=torch.uint8, device=packed.device)[:, None]
    # Each byte looks up its eight booleans as one 64-bit word.
    table = ((values >> _bit_positions(packed)) & 1).view(torch.int64).flatten()
    return table.index_select(0, packed.int()).view(torch.bool)[: like.numel()].view(like.shape)


def masked(weights: Mapping[str, Tensor], packed: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each weight under its packed mask."""
    return {name: weight.where(unpack(packed[name], weight), 0) for name, weight in weights.items()}


def _bit_positions(like: Tensor) -> Tensor:
    return torch.arange(8, dtype=torch.uint8, device=like.device)
