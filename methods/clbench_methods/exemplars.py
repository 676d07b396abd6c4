"""What iCaRL and WA share: herded exemplars, which join each new task's training images."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Batch, Split, Task, Training, option, overridable
from clbench.kit import Buffer, Teacher, fit
from clbench_methods.classic import Classic
from clbench_methods.replay import MEMORY_SIZE

# From the logits that are trained, the teacher's of the old ones, and the labels.
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


class WithExemplars(Classic):
    class Options(Training):
        memory_size: int = option(2000, MEMORY_SIZE, ge=2)

    options: Options
    scenarios = ("class",)

    def setup(self) -> None:
        self.state = {"memory": {}}

    @property
    def memory(self) -> Buffer:
        return Buffer(self.state["memory"], self.options.memory_size)

    def train(self, task: Task, loss: Loss) -> None:
        network, memory, teacher = self.network, self.memory, Teacher(self.network)
        new = network.outputs.of(task.index)
        train = task.train.joined(Split(memory["x"], memory["y"])) if memory else task.train

        def batch_loss(batch: Batch) -> Tensor:
            logits = network.forward(batch.x, None)
            taught = teacher(batch.x, task.index) if task.index else logits
            return loss(logits, taught[:, : new.start], batch.y)

        fit(network, replace(task, train=train), self.options, loss=batch_loss)

    @torch.no_grad()
    def features(self, x: Tensor) -> Tensor:
        """φ(x), of unit length."""
        batches = Split(x, x).evaluation_batches()  # one of them is not cut again
        features = torch.cat([self.network.features(part, None) for part, _ in batches])
        return F.normalize(features[:, :-1] if self.network.head_bias else features)

    @overridable
    def herd(self, examples: Split, count: int) -> Split:
        """Exemplar k is the unused x that minimises ‖μ − (φ(x) + Σ_{j<k} φ_j) / k‖."""
        features = self.features(examples.x)
        mean, lengths = features.mean(0), features.square().sum(1)
        chosen, total = [], torch.zeros_like(mean)
        for k in range(1, min(count, len(examples)) + 1):
            best = (lengths - 2 * features @ (k * mean - total)).argmin()
            lengths[best] = torch.inf
            total += features[best]
            chosen.append(best)
        return examples.subset(torch.stack(chosen))
