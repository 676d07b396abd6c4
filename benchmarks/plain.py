"""The baseline: ordinary PyTorch layers in an ordinary loop. It needs nothing but torch."""

import time
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

BATCH = 64


def alexnet():
    def after(kind, width, rate):
        return [batch_norm(kind, width), nn.ReLU(), nn.Dropout(rate)]

    layers = []
    for inputs, width, kernel, rate in [(3, 64, 4, 0.2), (64, 128, 3, 0.2), (128, 256, 2, 0.5)]:
        convolution = nn.Conv2d(inputs, width, kernel, bias=False)
        layers += [convolution, *after(nn.BatchNorm2d, width, rate), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    for inputs in (1024, 2048):
        layers += [nn.Linear(inputs, 2048, bias=False), *after(nn.BatchNorm1d, 2048, 0.5)]
    return nn.Sequential(*layers)


def resnet18():
    widths = [20, 20, 20, 40, 40, 80, 80, 160, 160]
    blocks = [Block(*pair) for pair in pairwise(widths)]
    return nn.Sequential(normed(3, 20, 3), nn.ReLU(), *blocks, nn.AvgPool2d(2), nn.Flatten())


def normed(inputs, width, kernel, stride=1):
    convolution = nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, batch_norm(nn.BatchNorm2d, width))


def batch_norm(kind, width):
    return kind(width, affine=False, track_running_stats=False)


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        first = normed(inputs, width, 3, width // inputs)
        self.body = nn.Sequential(first, nn.ReLU(), normed(width, width, 3))
        self.shortcut = normed(inputs, width, 1, 2) if width > inputs else nn.Identity()

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x))


def epoch_seconds(model, train, validation):
    """One epoch with Adam and its validation pass, on (normalised images, labels)."""
    optimizer = torch.optim.Adam(model.parameters())
    started = time.perf_counter()
    model.train()
    for batch in torch.randperm(len(train[1])).split(BATCH):
        optimizer.zero_grad()
        F.cross_entropy(model(train[0][batch]), train[1][batch]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        for x, y in zip(validation[0].split(256), validation[1].split(256), strict=True):
            (model(x).argmax(1) == y).sum().item()
    return time.perf_counter() - started
