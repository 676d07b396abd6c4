"""Layers that compute what PyTorch's do, faster on a CPU or deterministically on a GPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clbench import kernels

LEVELS = 1 << 16  # a dropout rate is rounded to a multiple of 1 / LEVELS


def dropout_noise(shape: tuple[int, ...]) -> Tensor:
    """Uniform int16. Slicing 64-bit draws costs a tenth of drawing a float for each element."""
    seed = torch.randint(1 << 62, ()).numpy()[()]
    draws = np.random.SFC64(seed).random_raw(-(-math.prod(shape) // 4))
    return torch.from_numpy(draws.view(np.int16)[: math.prod(shape)]).view(shape)


def dropout_cutoff(rate: float) -> int:
    """An element survives if its noise is at least this."""
    return round(rate * LEVELS) - LEVELS // 2


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and kernels.suits(x)):
            return super().forward(x)
        kept = dropout_noise(x.shape) >= dropout_cutoff(self.p)
        return x * kept.to(x.dtype) / (1 - self.p)


class NormReluDropoutPool(nn.BatchNorm2d):
    """Batch norm, ReLU, dropout and a 2×2 max-pool."""

    def __init__(self, channels: int, rate: float) -> None:
        super().__init__(channels)
        self.dropout = Dropout(rate)

    def forward(self, x: Tensor) -> Tensor:
        if self.running_mean is not None or not kernels.suits(x):
            # ReLU commutes with the pool, and has a quarter of the work after it.
            return F.max_pool2d(self.dropout(super().forward(x)), 2).relu()
        rate = self.dropout.p if self.training else 0.0
        pooled: Tensor = _FusedBlock.apply(x, self.weight, self.bias, rate, self.eps)
        return pooled


class _FusedBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, rate: float, eps: float) -> Tensor:
        kernel, images = kernels.load("pooling"), _channels_last(x)
        count, height, width, channels = images.shape
        means, variances = kernel.moments(images.reshape(count, -1, channels))
        mean = means.mean(0)
        inverse_std = 1 / np.sqrt(variances.mean(0) + means.var(0) + eps)
        scale = gain.detach().numpy() * inverse_std / (1 - rate)
        shift = bias.detach().numpy() / (1 - rate) - mean * scale
        noise = dropout_noise(images.shape).numpy() if rate else np.zeros_like(images[:1], np.int16)

        out = torch.empty(count, height // 2, width // 2, channels)
        picked, corners = np.empty(out.shape, np.float32), np.empty(out.shape, np.uint8)
        cutoff = dropout_cutoff(rate)
        kernel.forward(out.numpy(), picked, corners, images, scale, shift, noise, cutoff)
        ctx.saved = images, picked, corners, mean, inverse_std, scale, rate
        return out.permute(0, 3, 1, 2).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, picked, corners, mean, inverse_std, scale, rate = ctx.saved
        kernel, g = kernels.load("pooling"), _channels_last(gradient)
        total, centred = kernel.gradient_sums(g, picked, corners, mean).sum(1)
        count = math.prod(images.shape[:3])
        slope = -scale * inverse_std**2 * centred / count
        offset = -scale * total / count - slope * mean
        for_x = torch.empty(images.shape)
        kernel.backward(for_x.numpy(), images, g, corners, scale, slope, offset)
        for_gain, for_bias = torch.from_numpy(np.stack([centred * inverse_std, total]) / (1 - rate))
        return for_x.permute(0, 3, 1, 2), for_gain, for_bias, None, None


def _channels_last(x: Tensor) -> Any:
    return x.detach().permute(0, 2, 3, 1).float().contiguous().numpy()


class LocalResponseNorm(nn.LocalResponseNorm):
    """On images, PyTorch's own has no deterministic backward pass on CUDA."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(2)).view(x.shape)
