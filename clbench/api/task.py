"""A task as a method sees it: training and validation data, and nothing of the test split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_IMAGES_FETCHED_AT_ONCE = 128  # for several small batches, since each fetch has a fixed cost
EVALUATION_BATCH = 256
EVALUATION_VALUES = EVALUATION_BATCH * 3 * 256**2  # so that larger images come in smaller batches


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    task_id: int


@dataclass(frozen=True, eq=False)
class Split:
    """Images as uint8 (image, channel, height, width), on the device, with their labels.

    Under a frozen trunk, a method that needs no images gets a row of features for each.
    """

    x: Tensor
    y: Tensor
    crop_padding: int = 0
    flip: bool = False

    def __len__(self) -> int:
        return len(self.y)

    def subset(self, indices: Tensor) -> "Split":
        return replace(self, x=self.x[indices], y=self.y[indices])

    def sample(self, count: int) -> "Split":
        """Up to `count` examples, drawn without replacement."""
        return self.subset(self._shuffled()[:count])

    def batch_sizes(self, size: int) -> list[int]:
        """Batch norm cannot take one image, so a lone last one joins the batch before it."""
        full, rest = divmod(len(self), size)
        if rest == 1 and full:
            return [size] * (full - 1) + [size + 1]
        return [size] * full + ([rest] if rest else [])

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """One pass in the stored order, which mixes the classes. It draws no random numbers."""
        sizes = self.batch_sizes(size)
        return zip(self.x.split(sizes), self.y.split(sizes), strict=True)

    def training_batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """One shuffled pass, with the benchmark's augmentation."""
        sizes, together = self.batch_sizes(size), max(1, _IMAGES_FETCHED_AT_ONCE // size)
        groups = [sizes[start : start + together] for start in range(0, len(sizes), together)]
        for group, rows in zip(groups, self._shuffled().split([*map(sum, groups)]), strict=True):
            for x, y in zip(self.x[rows].split(group), self.y[rows].split(group), strict=True):
                yield self.augmented(x), y

    def evaluation_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of equal size, since under `norm=batch` a small one would be judged unfairly."""
        count = max(1, round(max(len(self) / EVALUATION_BATCH, self.x.numel() / EVALUATION_VALUES)))
        return zip(self.x.tensor_split(count), self.y.tensor_split(count), strict=True)

    def joined(self, *others: "Split") -> "Split":
        splits = [self, *others]
        return replace(self, x=torch.cat([s.x for s in splits]), y=torch.cat([s.y for s in splits]))

    def augmented(self, x: Tensor) -> Tensor:
        """Any images, cropped and mirrored at random as the benchmark asks."""
        if not (self.crop_padding or self.flip):
            return x
        count, _, height, width = x.shape
        shifts = torch.randint(2 * self.crop_padding + 1, (2, count, 1), device=x.device)
        rows = shifts[0] + torch.arange(height, device=x.device)
        columns = shifts[1] + torch.arange(width, device=x.device)
        if self.flip:
            mirrored = torch.rand(count, 1, device=x.device) < 0.5
            columns = torch.where(mirrored, columns.flip(1), columns)
        padded = F.pad(x, [self.crop_padding] * 4).permute(0, 2, 3, 1)
        images = torch.arange(count, device=x.device)[:, None, None]
        return padded[images, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)

    def _shuffled(self) -> Tensor:
        return torch.randperm(len(self), device=self.y.device)


@dataclass(frozen=True, eq=False)
class Task:
    """Its labels count from 0 or, in the class scenario, on from those of the earlier tasks."""

    index: int
    classes: tuple[int, ...]  # the dataset's id of each of its classes
    train: Split
    validation: Split
