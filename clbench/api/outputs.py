"""What a network's output units mean in each scenario."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench.core.errors import UsageError


@dataclass
class Outputs:
    """The units of all heads side by side, as `Network.all_logits` gives them.

    In the task scenario each task has a head. In the domain scenario all tasks have the same units
    of one head. In the class scenario one head has a unit for each class, in order of arrival.
    """

    class_counts: tuple[int, ...]
    scenario: str = "task"
    shared_head: bool = False  # one head in the task scenario too
    future_classes: bool = False  # training's softmax has the classes that have not arrived
    tasks_seen: int = 1  # with the one being learned. The harness keeps it up to date

    def __post_init__(self) -> None:
        if self.tasks_share_units and len(set(self.class_counts)) > 1:
            raise UsageError(
                "tasks that share one head need equally many classes, and these have"
                f" {', '.join(map(str, self.class_counts))}. Choose a data.tasks that divides them."
            )

    @property
    def has_one_head(self) -> bool:
        return self.scenario != "task" or self.shared_head

    @property
    def tasks_share_units(self) -> bool:
        return self.has_one_head and self.scenario != "class"

    @property
    def width(self) -> int:
        return self.of(len(self.class_counts) - 1).stop

    @property
    def seen(self) -> int:
        """How many units the tasks so far have."""
        return self.of(self.tasks_seen - 1).stop

    @property
    def active(self) -> int:
        """How many units of a lone head are in training's softmax."""
        return self.width if self.future_classes else self.seen

    def of(self, task_id: int) -> "slice[int, int, None]":
        """A task's own units."""
        start = 0 if self.tasks_share_units else sum(self.class_counts[:task_id])
        return slice(start, start + self.class_counts[task_id])

    def in_softmax(self, all_logits: Tensor) -> Tensor:
        """The active units of a lone head."""
        active = self.active
        return all_logits if active == all_logits.shape[1] else all_logits[:, :active]

    def own_units(self, task_ids: Tensor) -> Tensor:
        """For each example a row, which is true at the units of its task."""
        return _owners(self.class_counts, task_ids.device) == task_ids[:, None]

    def cross_entropy(self, all_logits: Tensor, y: Tensor, task_ids: Tensor) -> Tensor:
        """The mean loss of examples of any tasks, each over the units that it trains."""
        if self.has_one_head:
            return F.cross_entropy(self.in_softmax(all_logits), y)
        owners = _owners(self.class_counts, task_ids.device)
        logits = all_logits.where(owners == task_ids[:, None], -torch.inf)
        return F.cross_entropy(logits, (owners < task_ids[:, None]).sum(1) + y)


@lru_cache
def _owners(class_counts: tuple[int, ...], device: torch.device) -> Tensor:
    """The task of each unit."""
    owners = [task_id for task_id, count in enumerate(class_counts) for _ in range(count)]
    return torch.tensor(owners).to(device, non_blocking=True)
