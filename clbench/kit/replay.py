"""A memory of earlier tasks' examples, as a dict of tensors that can live in a method's state."""

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench.api.network import Network
from clbench.api.task import Task

Memory = dict[str, Tensor]


def remember(memory: Memory, task: Task, count: int) -> None:
    """Add up to `count` of the task's training examples, drawn uniformly. Start from `{}`."""
    drawn = task.train.sample(count)
    added = {"x": drawn.x, "y": drawn.y, "task": torch.full_like(drawn.y, task.index)}
    for key, values in added.items():
        memory[key] = torch.cat([memory[key], values]) if key in memory else values


def replay_loss(network: Network, memory: Memory, count: int) -> Tensor:
    """The mean cross-entropy of up to `count` remembered examples, each on its own task's head."""
    drawn = torch.randperm(len(memory["y"]), device=network.device)[:count]
    x, y, task_ids = (memory[key][drawn] for key in ("x", "y", "task"))
    with network.probing():
        features = network.features(x, task_ids)

    # All heads side by side, with those of other tasks shut out.
    heads = [network.head(task_id) for task_id in range(len(network.heads))]
    owners = torch.cat([y.new_full((len(head),), task_id) for task_id, head in enumerate(heads)])
    logits = F.linear(features, torch.cat(heads)).where(owners == task_ids[:, None], -torch.inf)
    first_columns = (owners < task_ids[:, None]).sum(1)
    return F.cross_entropy(logits, first_columns + y)
