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
        rate = self.dropout.p if self.dropout.training else 0.0
        if not _is_fused(self, x) or (rate and self.running_mean is not None):
            # ReLU commutes with the pool, and has a quarter of the work after it.
            return F.max_pool2d(self.dropout(super().forward(x)), 2).relu()
        pooled: Tensor = _FusedBlock.apply(x, self.weight, self.bias, rate, self)
        return pooled


class Norm(nn.BatchNorm2d):
    """Batch norm, and a ReLU if asked."""

    def __init__(self, channels: int, *, relu: bool) -> None:
        super().__init__(channels)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        if not _is_fused(self, x):
            return super().forward(x).relu_() if self.relu else super().forward(x)
        floor = 0.0 if self.relu else -math.inf
        normed: Tensor = _FusedNorm.apply(x, self.weight, self.bias, floor, self)
        return normed


def _is_fused(layer: nn.BatchNorm2d, x: Tensor) -> bool:
    """The kernels' backward pass is that of a batch's own statistics."""
    return kernels.suits(x) and (layer.running_mean is None or not torch.is_grad_enabled())


class _Normalisation:
    """A batch's norm as scale·x + shift for each channel, and the arithmetic of its gradients."""

    def __init__(self, images: Any, gain: Tensor, bias: Tensor, layer: Any) -> None:
        self.count = images.size // len(gain)
        self.mean, variance = self._statistics(images, layer)
        self.inverse_std = 1 / np.sqrt(variance + layer.eps)
        self.scale = gain.detach().numpy() * self.inverse_std
        self.shift = bias.detach().numpy() - self.mean * self.scale

    def _statistics(self, images: Any, layer: Any) -> tuple[Any, Any]:
        """The mean and variance that PyTorch's layer would use. Running ones move as they would."""
        if layer.running_mean is not None and not layer.training:
            return layer.running_mean.numpy(), layer.running_var.numpy()
        moments = kernels.load("norms").moments(_rows(images))
        means, variances = moments.reshape(2, -1, layer.num_features)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0)
        if layer.running_mean is not None:
            unbiased = variance * self.count / (self.count - 1)
            layer.running_mean.lerp_(torch.from_numpy(mean), layer.momentum)
            layer.running_var.lerp_(torch.from_numpy(unbiased), layer.momentum)
        return mean, variance

    def gradients(self, sums: Any) -> tuple[Any, Any, Tensor, Tensor]:
        """From Σg and Σg·(x − mean): x's slope and offset, and the gain's and bias's gradients."""
        total, centred = sums.sum(1).reshape(2, -1, len(self.mean)).sum(1)
        slope = -self.scale * self.inverse_std**2 * centred / self.count
        offset = -self.scale * total / self.count - slope * self.mean
        return slope, offset, torch.from_numpy(centred * self.inverse_std), torch.from_numpy(total)


class _FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, floor: float, layer: Any
    ) -> Tensor:
        images = _channels_last(x)
        norm, out = _Normalisation(images, gain, bias, layer), _empty(x.shape)
        affine = *np.tile([norm.scale, norm.shift], x.shape[3]), floor
        kernels.load("norms").forward(_rows(_channels_last(out)), _rows(images), *affine)
        ctx.saved = _rows(images), norm, affine
        return out.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, norm, affine = ctx.saved
        kernel, g, width = kernels.load("norms"), _rows(_channels_last(gradient)), gradient.shape[3]
        sums = kernel.gradient_sums(g, rows, *affine, np.tile(norm.mean, width))
        *line, for_gain, for_bias = norm.gradients(sums)
        for_x = _empty(gradient.shape)
        kernel.backward(_rows(_channels_last(for_x)), g, rows, *affine, *np.tile(line, width))
        return for_x, for_gain, for_bias, None, None


class _FusedBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, rate: float, layer: Any) -> Tensor:
        images = kernels.array(x.permute(0, 2, 3, 1))
        count, height, width, channels = images.shape
        norm = _Normalisation(images, gain / (1 - rate), bias / (1 - rate), layer)
        noise = dropout_noise(images.shape).numpy() if rate else np.zeros_like(images[:1], np.int16)

        out = torch.empty(count, height // 2, width // 2, channels, dtype=x.dtype)
        picked, corners = np.empty(out.shape, np.float32), np.empty(out.shape, np.uint8)
        kernels.load("pooling").forward(
            kernels.array(out),
            picked,
            corners,
            images,
            norm.scale,
            norm.shift,
            noise,
            dropout_cutoff(rate),
        )
        ctx.saved = images, picked, corners, norm, rate
        return out.permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, picked, corners, norm, rate = ctx.saved
        kernel, g = kernels.load("pooling"), _channels_last(gradient)
        sums = kernel.gradient_sums(g, picked, corners, norm.mean)
        slope, offset, for_gain, for_bias = norm.gradients(sums)
        for_x = torch.empty(images.shape, dtype=gradient.dtype)
        kernel.backward(kernels.array(for_x), images, g, corners, norm.scale, slope, offset)
        return for_x.permute(0, 3, 1, 2), for_gain / (1 - rate), for_bias / (1 - rate), None, None


def _empty(shape: torch.Size) -> Tensor:
    return torch.empty(shape, memory_format=torch.channels_last)


def _rows(images: Any) -> Any:
    return images.reshape(*images.shape[:2], -1)


def _channels_last(x: Tensor) -> Any:
    return x.detach().permute(0, 2, 3, 1).float().contiguous().numpy()


class LocalResponseNorm(nn.LocalResponseNorm):
    """On images, PyTorch's own has no deterministic backward pass on CUDA."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(2)).view(x.shape)
