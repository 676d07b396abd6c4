"""ER: each step trains on the new batch together with a batch of stored examples."""

from typing import Literal

import torch
from torch import Tensor

from clbench import Task, option
from clbench_methods.replay import Examples, Replay


class Er(Replay):
    """Experience replay: one cross-entropy over the new examples and the replayed ones."""

    class Options(Replay.Options):
        fill: Literal["reservoir", "balanced"] = option(
            "reservoir", "Sample the memory at each step, or share it by class after each task."
        )

    options: Options
    citation = "Chaudhry et al., On Tiny Episodic Memories in Continual Learning, 2019"

    def learn(self, task: Task) -> None:
        super().learn(task)
        if self.options.fill == "balanced":
            self.memory.balance(task)

    def step(self, task: Task, new: Examples) -> Tensor:
        memory, both = self.memory, new
        if memory:
            old = memory.draw(self.options.replay_batch)
            both = {key: torch.cat([new[key], old[key]]) for key in new}
        if self.options.fill == "reservoir":
            memory.offer(**new)
        (logits,) = self.logits(task, both)
        return self.cross_entropy(logits, both)
