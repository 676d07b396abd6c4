"""Residual networks for small images (He et al., 2016). No convolution has a bias."""

import math
from collections import OrderedDict
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from clbench.api.backbone import Backbone, Shape, Trunk
from clbench.backbones.layers import Norm
from clbench.core.settings import option


class _ResNet(Backbone):
    class Options(Backbone.Options):
        stem_stride: int = option(1, "The first convolution's stride. TRGP has 2 at 84 px.", ge=1)
        stem_kernel: int = option(3, "The side of the first convolution's kernel.", ge=1, le=63)

    options: Options

    @classmethod
    def options_for(cls, shape: Shape) -> dict[str, Any]:
        """The stem brings a photograph down to at most 64 pixels, and reads every pixel."""
        stride = math.ceil(min(shape[1:]) / 64)
        return {"stem_stride": stride, "stem_kernel": 2 * stride - 1}

    def stages(
        self, shape: Shape, widths: list[int], blocks: int, padded_shortcuts: bool = False
    ) -> OrderedDict[str, nn.Module]:
        channels, kernel, stride = widths[0], self.options.stem_kernel, self.options.stem_stride
        stem = _normed_convolution(shape[0], channels, kernel, stride, relu=True)
        layers = OrderedDict(stem=stem)
        for stage, width in enumerate(widths, 1):
            first = Block(channels, width, padded_shortcuts)
            others = (Block(width, width) for _ in range(blocks - 1))
            layers[f"stage{stage}"], channels = nn.Sequential(first, *others), width
        return layers


class ReducedResNet18(_ResNet):
    """ResNet-18 with 20 channels in its first stage, pooled to 2×2, as in GEM."""

    aliases = ("Reduced ResNet-18",)

    def build(self, shape: Shape) -> Trunk:
        layers = self.stages(shape, [20, 40, 80, 160], blocks=2)
        # The window is 2 on a side of 4 or 6, and 4 on a side of 8 or 11, as in the papers' code.
        side = math.ceil(min(shape[1:]) / (8 * self.options.stem_stride))
        layers["pool"] = nn.AvgPool2d(2 ** max(side.bit_length() - 2, 0))
        layers["flatten"] = nn.Flatten()
        return Trunk(nn.Sequential(layers))


class FullResNet18(_ResNet):
    """ResNet-18 with 64 channels in its first stage and a 3×3 stem, as in Mammoth."""

    aliases = ("Full ResNet-18",)

    def build(self, shape: Shape) -> Trunk:
        layers = self.stages(shape, [64, 128, 256, 512], blocks=2)
        return Trunk(nn.Sequential(OrderedDict(layers, pool=GlobalPool())), head_bias=True)


class ResNet32(_ResNet):
    """ResNet-32 with 16, 32 and 64 channels, as iCaRL uses on CIFAR-100."""

    def build(self, shape: Shape) -> Trunk:
        layers = self.stages(shape, [16, 32, 64], blocks=5, padded_shortcuts=True)
        return Trunk(nn.Sequential(OrderedDict(layers, pool=GlobalPool())), head_bias=True)


class GlobalPool(nn.Module):
    """PyTorch's adaptive pool has no deterministic backward pass on CUDA."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class PaddedShortcut(nn.Module):
    """Every second pixel, and as many channels again of zeros."""

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, x.shape[1]))


class Block(nn.Module):
    def __init__(self, channels: int, width: int, padded_shortcut: bool = False) -> None:
        super().__init__()
        stride = width // channels
        self.first = _normed_convolution(channels, width, 3, stride, relu=True)
        self.second = _normed_convolution(width, width, 3, 1)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1 and padded_shortcut:
            self.shortcut = PaddedShortcut()
        elif stride > 1:
            self.shortcut = _normed_convolution(channels, width, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.second(self.first(x))
        return out.add_(self.shortcut(x)).relu_()


def _normed_convolution(
    channels: int, width: int, kernel: int, stride: int, *, relu: bool = False
) -> nn.Module:
    convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=convolution, norm=Norm(width, relu=relu)))
