"""What ER, DER, DER++ and ER-ACE share: a reservoir, from which every step replays examples."""

from dataclasses import replace

import torch
from torch import Tensor

from clbench import Batch, Preset, Task, Training, option, overridable
from clbench.kit import Buffer, fit, refresh_statistics, trainable
from clbench_methods.classic import Classic

MEMORY_SIZE = "Examples in the memory, for all tasks together."
REPLAY_BATCH = "Examples drawn from the memory in each step."

Examples = dict[str, Tensor]  # the columns x, y, task and any that a method stores


class Replay(Classic):
    class Options(Training):
        memory_size: int = option(500, MEMORY_SIZE, ge=2)
        replay_batch: int = option(64, REPLAY_BATCH, ge=2)

    options: Options
    presets = (*Classic.presets, Preset.pretrained("ours", "paper", replay_batch=16))

    def setup(self) -> None:
        self.state = {"memory": {}}

    @property
    def memory(self) -> Buffer:
        return Buffer(self.state["memory"], self.options.memory_size)

    def learn(self, task: Task) -> None:
        def loss(batch: Batch) -> Tensor:
            new = {"x": batch.x, "y": batch.y, "task": torch.full_like(batch.y, task.index)}
            return self.step(task, new)

        # The memory holds images as they came, so `logits` augments the new and the old alike.
        plain = replace(task, train=replace(task.train, crop_padding=0, flip=False))
        parameters = trainable(self.network, range(task.index + 1), self.options)
        fit(self.network, plain, self.options, parameters=parameters, loss=loss)
        if memory := self.memory:
            refresh_statistics(self.network, memory["x"], memory["task"], before=task.index)

    @overridable
    def step(self, task: Task, new: Examples) -> Tensor:
        """The loss of a step. It also offers the new examples to the memory."""
        raise NotImplementedError

    def logits(self, task: Task, *batches: Examples) -> tuple[Tensor, ...]:
        """Every unit's logits for each batch, from one pass."""
        if len(batches) == 1:  # joining and splitting would add a tenth to a small step
            x, task_ids = batches[0]["x"], batches[0]["task"]
            return (self.network.all_logits(task.train.augmented(x), task_ids),)
        x, task_ids = (torch.cat([batch[key] for batch in batches]) for key in ("x", "task"))
        logits = self.network.all_logits(task.train.augmented(x), task_ids)
        return logits.split_with_sizes([len(batch["y"]) for batch in batches])

    def cross_entropy(self, logits: Tensor, examples: Examples) -> Tensor:
        return self.network.outputs.cross_entropy(logits, examples["y"], examples["task"])
