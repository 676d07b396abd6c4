"""A network for small images, with one of each layer that a method can get wrong."""

from collections import OrderedDict

from torch import nn

from clbench.api.backbone import Backbone, Trunk


class SmallCnn(Backbone):
    """Two convolutions and a layer of 64, with biases, batch norm and dropout."""

    def build(self, shape: tuple[int, int, int]) -> Trunk:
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
