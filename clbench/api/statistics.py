"""Batch norm's statistics, stored for each task in place of those that all tasks would share."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class Statistics(nn.Module):
    """A buffer for each norm layer, of (task, mean or variance, channel). At first it has none."""

    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.layers = {n: m for n, m in trunk.named_modules() if isinstance(m, _BatchNorm)}
        self._first = [_take_statistics(layer) for layer in self.layers.values()]

    @property
    def are_stored(self) -> bool:
        return bool(self._buffers)

    def store(self, tasks: int, device: torch.device) -> None:
        """Each task starts from those that the trunk was built with."""
        for index, first in enumerate(self._first):
            self.register_buffer(str(index), first.to(device).repeat(tasks, 1, 1))

    def of(self, task_id: int) -> dict[str, Tensor]:
        """By the trunk's names for them. A layer that is given none normalises with its batch."""
        return {
            f"{name}.{kind}": stored[task_id, row]
            for name, stored in zip(self.layers, self._buffers.values(), strict=False)
            if stored is not None
            for row, kind in enumerate(("running_mean", "running_var"))
        }

    @contextmanager
    def averaging(self, batches: int) -> Iterator[None]:
        """A pass makes the statistics the mean of this many batches', its own being the last."""
        before = {layer: (layer.training, layer.momentum) for layer in self.layers.values()}
        for layer in before:
            layer.training, layer.momentum = True, 1 / batches
        try:
            yield
        finally:
            for layer, state in before.items():
                layer.training, layer.momentum = state


def _take_statistics(layer: _BatchNorm) -> Tensor:
    """Remove a layer's own running statistics, and return them."""
    mean, variance = layer.running_mean, layer.running_var
    if mean is None or variance is None:
        mean, variance = torch.zeros(layer.num_features), torch.ones(layer.num_features)
    layer.running_mean = layer.running_var = layer.num_batches_tracked = None
    layer.track_running_stats = True
    return torch.stack([mean, variance])
