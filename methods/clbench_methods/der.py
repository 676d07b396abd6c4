"""DER and DER++: a stored example keeps the logits that it had, and they must stay so."""

from typing import ClassVar

from torch import Tensor

from clbench import Between, Preset, Task, option, overridable
from clbench_methods.classic import MAMMOTH
from clbench_methods.replay import Examples, Replay

MNIST = ("mnist", "permuted_mnist", "rotated_mnist", "fashion_mnist", "digits")


class Der(Replay):
    """Dark experience replay: L = CE + α · MSE(z(x′), z′), on stored images x′ and logits z′."""

    class Options(Replay.Options):
        alpha: float = option(0.3, "α: the weight of the stored logits' squared error.", ge=0)

    options: Options
    presets: ClassVar[tuple[Preset, ...]] = (
        *Replay.presets,
        Preset(f"{MAMMOTH} for CIFAR-10", alpha=0.3),
        Preset(f"{MAMMOTH} for MNIST", None, MNIST, alpha=1.0),
    )
    search_space = Replay.search_space | {"alpha": Between(0.05, 1.0, log=True)}
    citation = "Buzzega et al., Dark Experience for General Continual Learning, NeurIPS 2020"
    draws = 1  # of replayed batches in a step

    def step(self, task: Task, new: Examples) -> Tensor:
        memory = self.memory
        old = [memory.draw(self.options.replay_batch) for _ in range(self.draws) if memory]
        logits, *replayed = self.logits(task, new, *old)
        memory.offer(**new, logits=logits)
        loss = self.cross_entropy(logits, new)
        return loss + self.replay_loss(replayed, old) if old else loss

    @overridable
    def replay_loss(self, logits: list[Tensor], old: list[Examples]) -> Tensor:
        """The weighted loss of the replayed batches, from every unit's logits for each."""
        errors, outputs = (logits[0] - old[0]["logits"]).square(), self.network.outputs
        if outputs.has_one_head:
            return self.options.alpha * errors.mean()
        own = outputs.own_units(old[0]["task"])
        return self.options.alpha * (errors * own).sum() / own.sum()


class DerPlusPlus(Der):
    """DER++: DER, plus β · CE on the labels of a second batch of stored examples."""

    class Options(Der.Options):
        beta: float = option(0.5, "β: the weight of the stored labels' cross-entropy.", ge=0)

    options: Options
    presets = (
        *Replay.presets,
        Preset(f"{MAMMOTH} for CIFAR-10", alpha=0.2, beta=0.5),
        Preset(f"{MAMMOTH} for MNIST", None, MNIST, alpha=1.0, beta=0.5),
    )
    draws = 2

    def replay_loss(self, logits: list[Tensor], old: list[Examples]) -> Tensor:
        labels = self.cross_entropy(logits[1], old[1])
        return super().replay_loss(logits, old) + self.options.beta * labels
