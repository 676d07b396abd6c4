"""ER-ACE: new examples do not compete with the old classes, so they do not push those away."""

import torch
from torch import Tensor

from clbench import Task
from clbench_methods.replay import Examples, Replay


class ErAce(Replay):
    """Replay with asymmetric cross-entropy: a new batch's softmax has only its own classes."""

    scenarios = ("class",)
    citation = (
        "Caccia et al., New Insights on Reducing Abrupt Representation Change in Online Continual"
        " Learning, ICLR 2022"
    )

    def step(self, task: Task, new: Examples) -> Tensor:
        memory = self.memory
        old = [memory.draw(self.options.replay_batch)] if memory else []
        logits, *replayed = self.logits(task, new, *old)
        memory.offer(**new)

        units = torch.arange(logits.shape[1], device=logits.device)
        shown = (units == new["y"][:, None]).any(0) | (units >= self.network.outputs.seen)
        loss = self.cross_entropy(logits.where(shown, -torch.inf), new)
        return loss + self.cross_entropy(replayed[0], old[0]) if old else loss
