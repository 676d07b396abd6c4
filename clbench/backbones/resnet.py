"""The reduced ResNet-18 of Lopez-Paz and Ranzato (2017). No layer has a bias."""

import math
from collections import OrderedDict

from torch import Tensor, nn

from clbench.api.backbone import Backbone, Trunk
from clbench.backbones.layers import Norm
from clbench.core.settings import option


class ReducedResNet18(Backbone):
    """ResNet-18 with 20 channels in its first stage, pooled to 2×2."""

    class Options(Backbone.Options):
        stem_stride: int = option(1, "The first convolution's stride. TRGP has 2 at 84 px.", ge=1)

    options: Options
    aliases = ("Reduced ResNet-18",)

    def build(self, shape: tuple[int, int, int]) -> Trunk:
        stem = _normed_convolution(shape[0], 20, 3, self.options.stem_stride, relu=True)
        layers: OrderedDict[str, nn.Module] = OrderedDict(stem=stem)
        channels = 20
        for stage, width in enumerate([20, 40, 80, 160], 1):
            layers[f"stage{stage}"] = nn.Sequential(Block(channels, width), Block(width, width))
            channels = width
        # The window is 2 on a side of 4 or 6, and 4 on a side of 8 or 11, as in the papers' code.
        side = math.ceil(min(shape[1:]) / (8 * self.options.stem_stride))
        layers["pool"] = nn.AvgPool2d(2 ** max(side.bit_length() - 2, 0))
        layers["flatten"] = nn.Flatten()
        return Trunk(nn.Sequential(layers))


class Block(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        stride = width // channels
        self.first = _normed_convolution(channels, width, 3, stride, relu=True)
        self.second = _normed_convolution(width, width, 3, 1)
        self.shortcut = _normed_convolution(channels, width, 1, 2) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.second(self.first(x))
        return out.add_(self.shortcut(x)).relu_()


def _normed_convolution(
    channels: int, width: int, kernel: int, stride: int, *, relu: bool = False
) -> nn.Module:
    convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=convolution, norm=Norm(width, relu=relu)))
