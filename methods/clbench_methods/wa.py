"""WA: new classes have more images and so grow larger weights, which are scaled back."""

from torch import Tensor
from torch.nn import functional as F

from clbench import Task, option, overridable
from clbench.kit import distillation
from clbench_methods.exemplars import WithExemplars
from clbench_methods.lwf import TEMPERATURE


class WeightAligning(WithExemplars):
    """Weight aligning: distillation with exemplars, then equal norms for old and new classes."""

    class Options(WithExemplars.Options):
        temperature: float = option(2.0, TEMPERATURE, gt=0)

    options: Options
    aliases = ("Weight Aligning",)
    citation = (
        "Zhao et al., Maintaining Discrimination and Fairness in Class Incremental"
        " Learning, CVPR 2020"
    )

    def learn(self, task: Task) -> None:
        self.train(task, self.loss)
        if task.index:
            self.align(task)
        self.memory.balance(task, self.herd)

    @overridable
    def loss(self, logits: Tensor, taught: Tensor, y: Tensor) -> Tensor:
        """(1 − λ) CE + λ KD, where λ is the old classes' share of those so far."""
        old, labels = taught.shape[1], F.cross_entropy(logits, y)
        if not old:
            return labels
        kept = distillation(logits[:, :old], taught, self.options.temperature)
        return labels.lerp(kept, old / self.network.outputs.seen)

    def align(self, task: Task) -> None:
        head, new = self.network.head(task.index).detach(), self.network.outputs.of(task.index)
        weights = head[:, :-1] if self.network.head_bias else head
        norms = weights.norm(dim=1)
        factor = norms[: new.start].mean() / norms[new].mean()
        weights[new] *= factor
        self.record("aligned", factor=factor)
