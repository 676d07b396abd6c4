"""The networks without shortcuts. In the papers' ones, no layer has a bias."""

from collections import OrderedDict
from typing import Literal

import torch
from torch import nn

from clbench.api.backbone import Backbone, Shape, Trunk
from clbench.backbones.layers import Dropout, LocalResponseNorm, NormReluDropoutPool
from clbench.core.errors import UsageError
from clbench.core.settings import option


class Mlp(Backbone):
    """Two hidden layers of 100."""

    class Options(Backbone.Options):
        width: int = option(100, "Units in each hidden layer.", ge=1, le=16384)
        bias: bool = option(False, "Give the layers and the heads biases.")
        init: Literal["torch", "xavier"] = option(
            "torch", "The first weights: PyTorch's usual ones, or Xavier's with biases of 0."
        )

    options: Options

    def build(self, shape: Shape) -> Trunk:
        width, bias = self.options.width, self.options.bias
        module = _trunk(shape, {}, (width, width), bias=bias).module
        if self.options.init == "torch":
            return Trunk(module, head_bias=bias)
        for parameter in module.parameters():
            (nn.init.xavier_uniform_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)
        return Trunk(module, head_bias=bias, initialise_head=nn.init.xavier_uniform_)


class AlexNet(Backbone):
    """Three convolutions and two layers of 2,048, with batch norm and dropout, as in HAT."""

    def build(self, shape: Shape) -> Trunk:
        layers: dict[str, nn.Module] = {}
        channels = shape[0]
        for i, (width, kernel, rate) in enumerate([(64, 4, 0.2), (128, 3, 0.2), (256, 2, 0.5)], 1):
            layers[f"conv{i}"] = nn.Conv2d(channels, width, kernel, bias=False)
            layers[f"after_conv{i}"] = NormReluDropoutPool(width, rate)
            channels = width
        return _trunk(shape, layers, (2048, 2048), regularised=True)


class LeNet(Backbone):
    """Two convolutions and layers of 800 and 500, as GPM and TRGP use on the superclasses."""

    def build(self, shape: Shape) -> Trunk:
        layers: dict[str, nn.Module] = {}
        for i, (channels, width) in enumerate([(shape[0], 20), (20, 50)], 1):
            layers[f"conv{i}"] = nn.Conv2d(channels, width, 5, padding=2, bias=False)
            layers[f"after_conv{i}"] = nn.Sequential(
                nn.ReLU(), LocalResponseNorm(4, alpha=0.001 / 9), nn.MaxPool2d(3, 2, padding=1)
            )
        trunk = _trunk(shape, layers, (800, 500))
        for weight in trunk.module.parameters():
            nn.init.kaiming_uniform_(weight, nonlinearity="relu")
        return trunk


class TinyNet(Backbone):
    """Four strided convolutions and two layers of 640, as LEAF's code uses on TinyImageNet."""

    def build(self, shape: Shape) -> Trunk:
        layers: dict[str, nn.Module] = {}
        for i, channels in enumerate([shape[0], 160, 160, 160], 1):
            layers[f"conv{i}"] = nn.Conv2d(channels, 160, 3, stride=2, padding=1, bias=False)
            layers[f"after_conv{i}"] = nn.ReLU()
        return _trunk(shape, layers, (640, 640))


class SmallCnn(Backbone):
    """Two convolutions and a layer of 64, with biases, batch norm and dropout."""

    def build(self, shape: Shape) -> Trunk:
        channels, height, width = shape
        layers = OrderedDict(
            conv1=nn.Conv2d(channels, 16, 3, stride=2, padding=1),
            after_conv1=nn.Sequential(nn.BatchNorm2d(16), nn.ReLU()),
            conv2=nn.Conv2d(16, 32, 3, stride=2, padding=1),
            after_conv2=nn.Sequential(nn.ReLU(), nn.Flatten()),
            fc1=nn.Linear(32 * -(-height // 4) * -(-width // 4), 64),
            after_fc1=nn.Sequential(nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1)),
        )
        return Trunk(nn.Sequential(layers))


def _trunk(
    shape: Shape,
    layers: dict[str, nn.Module],
    widths: tuple[int, ...],
    *,
    regularised: bool = False,
    bias: bool = False,
) -> Trunk:
    """The convolutional `layers`, then linear layers of these widths."""
    trunk = nn.Sequential(OrderedDict(layers, flatten=nn.Flatten())).eval()
    try:
        features = trunk(torch.zeros(2, *shape)).shape[1]
    except RuntimeError:
        raise UsageError(
            f"images of {shape[1]}×{shape[2]} are too small for this backbone."
        ) from None
    for i, width in enumerate(widths, 1):
        after = [nn.BatchNorm1d(width), nn.ReLU(), Dropout(0.5)] if regularised else [nn.ReLU()]
        trunk.add_module(f"fc{i}", nn.Linear(features, width, bias=bias))
        trunk.add_module(f"after_fc{i}", nn.Sequential(*after))
        features = width
    return Trunk(trunk)
