"""Bringing images, as floats from 0 to 255, to the size that a trunk takes."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench.api.backbone import Trunk

_WIDEST_CROP = 4 / 3


def resized(x: Tensor, trunk: Trunk, *, training: bool) -> Tensor:
    if not trunk.size:
        return x
    if training and trunk.crop_area:
        return _random_parts(x, trunk.size, trunk.crop_area)
    if not trunk.resize:
        return _scaled(x, trunk.size, trunk.interpolation)
    height, width = (trunk.resize * side // min(x.shape[2:]) for side in x.shape[2:])
    x = _scaled(x, (height, width), trunk.interpolation)
    top, left = round((height - trunk.size[0]) / 2), round((width - trunk.size[1]) / 2)
    return x[:, :, top : top + trunk.size[0], left : left + trunk.size[1]]


def _scaled(x: Tensor, size: tuple[int, int], interpolation: str) -> Tensor:
    """With antialiasing, the kernels are Pillow's, which pretrained models were trained on."""
    if x.shape[2:] == size:
        return x
    if interpolation == "bilinear":
        return F.interpolate(x, size, mode="bilinear", antialias=True)
    # Pillow rounds after each direction, and a ViT's features of a small image depend on that.
    for step in ((x.shape[2], size[1]), size):
        x = F.interpolate(x, step, mode="bicubic", antialias=True).clamp(0, 255)
        x = x + ((x + 0.5).floor() - x).detach()  # gradients still reach the pixels
    return x


def _random_parts(x: Tensor, size: tuple[int, int], least_area: float) -> Tensor:
    """A part of each image, of random area, proportions and place, and mirrored half the time."""
    area, proportions, across, down, mirror = torch.rand(5, len(x), dtype=x.dtype, device=x.device)
    side = (least_area + (1 - least_area) * area).sqrt()
    stretch = ((proportions - 0.5) * math.log(_WIDEST_CROP)).exp()
    width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    zero = torch.zeros_like(area)
    columns = [width.where(mirror < 0.5, -width), zero, (1 - width) * (2 * across - 1)]
    rows = [zero, height, (1 - height) * (2 * down - 1)]
    placement = torch.stack(columns + rows, 1).view(-1, 2, 3)
    grid = F.affine_grid(placement, [*x.shape[:2], *size], align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)
