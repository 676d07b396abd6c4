"""Stored examples of earlier tasks, in dicts that can live in a method's state."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from clbench.api.network import Network
from clbench.api.task import Split, Task
from clbench.core.errors import UsageError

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
        return network.outputs.cross_entropy(network.all_logits(x, task_ids), y, task_ids)


def refresh_statistics(network: Network, x: Tensor, task_ids: Tensor, before: int) -> None:
    """Gather the batch norm statistics of the tasks `before` one anew, from their stored images.

    Replay goes on training those tasks, so the statistics that they were left with grow stale.
    """
    if not (network.knows_task and network.statistics.are_stored):
        return
    for task_id in range(before):
        own = Split(x, task_ids).subset(task_ids == task_id)
        if len(own) > 1:
            network.gather_statistics(network.forward, own.sample(len(own)), task_id)


class Buffer:
    """At most `size` examples, as named columns of tensors. Its `state` starts as `{}`.

    A buffer is filled in one of two ways: by `offer` at each step, or by `balance` after each task.
    """

    def __init__(self, state: dict[str, Any], size: int) -> None:
        self.state, self.size = state, size
        self._columns: Memory = state.setdefault("columns", {})
        state.setdefault("offered", 0)

    def __len__(self) -> int:
        return min(int(self.state["offered"]), self.size)

    def __getitem__(self, column: str) -> Tensor:
        return self._columns[column][: len(self)]

    def draw(self, count: int) -> Memory:
        """Up to `count` examples, without replacement."""
        drawn = torch.randperm(len(self), device=self._columns["y"].device)[:count]
        return {name: column.index_select(0, drawn) for name, column in self._columns.items()}

    def offer(self, **batch: Tensor) -> None:
        """Reservoir sampling: every example ever offered is held with the same chance."""
        rows = {}  # by slot, so that of two examples that draw one, the later stays
        for row in range(len(batch["y"])):
            number = self.state["offered"] + row
            slot = number if number < self.size else random.randrange(number + 1)
            if slot < self.size:
                rows[slot] = row
        self.state["offered"] += len(batch["y"])
        if not rows:
            return
        places = torch.tensor([[*rows], [*rows.values()]])
        slot_ids, row_ids = places.to(batch["y"].device, non_blocking=True)
        for name, values in batch.items():
            if name not in self._columns:
                self._columns[name] = values.new_zeros(self.size, *values.shape[1:])
            self._columns[name][slot_ids] = values.detach()[row_ids]

    def balance(self, task: Task, choose: Callable[[Split, int], Split] = Split.sample) -> None:
        """Give every class so far an equal share. An old class keeps its first examples.

        choose: from all of a new class's examples and the share, those to keep, best first.
        """
        labels = task.train.y.unique()
        sizes: list[int] = self.state.get("class_sizes", [])
        share = self.size // (len(sizes) + len(labels))
        if not share:
            classes = len(sizes) + len(labels)
            raise UsageError(f"memory_size={self.size} cannot hold each of {classes} classes.")
        parts = {name: [p[:share] for p in c.split(sizes)] for name, c in self._columns.items()}
        for label in labels:
            kept = choose(task.train.subset(task.train.y == label), share)
            added = {"x": kept.x, "y": kept.y, "task": torch.full_like(kept.y, task.index)}
            for name, values in added.items():
                parts.setdefault(name, []).append(values)
        self._columns.update({name: torch.cat(column) for name, column in parts.items()})
        self.state["class_sizes"] = [len(part) for part in parts["y"]]
        self.state["offered"] = len(self._columns["y"])
