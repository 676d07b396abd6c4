"""What the methods share that fit a classifier to the features of a frozen backbone."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from clbench import Method, Settings, Task, overridable


class OnFeatures(Method):
    """A classifier that sees each training image's features z once, without augmentation."""

    Options: ClassVar[type[Settings]] = Settings
    freezes_backbone = True
    scenarios: ClassVar[tuple[str, ...]] = ("task", "domain", "class")

    @overridable
    def update(self, z: Tensor, y: Tensor) -> None:
        """Learn one task. `y` is each image's output unit, counted over all tasks."""
        raise NotImplementedError

    @overridable
    def scores(self, z: Tensor) -> Tensor:
        """A column for each unit, at least of the tasks so far."""
        raise NotImplementedError

    def features(self, x: Tensor, task_id: int | None) -> Tensor:
        return self.network.features(x, task_id)

    @torch.no_grad()
    def learn(self, task: Task) -> None:
        z = torch.cat([self.features(x, task.index) for x, _ in task.train.evaluation_batches()])
        first_unit = self.network.outputs.of(task.index).start if self.network.knows_task else 0
        self.update(z, task.train.y + first_unit)

    def predict(self, x: Tensor, task_id: Any) -> Tensor:
        outputs = self.network.outputs
        units = slice(outputs.seen) if task_id is None else outputs.of(task_id)
        return self.scores(self.features(x, task_id))[:, units].float()

    def zeros(self, *shape: int) -> Tensor:
        """For a statistic, which is accumulated in float64."""
        return torch.zeros(shape, dtype=torch.float64, device=self.network.device)


def one_hot(y: Tensor, units: int) -> Tensor:
    """Y, in float64."""
    return (y[:, None] == torch.arange(units, device=y.device)).double()
