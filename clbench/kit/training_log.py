"""What one call of `fit` reports: its progress, each epoch, and at the end its curves."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce

import torch
from torch import Tensor

from clbench.core import monitor
from clbench.kit.schedule import UNSCORED, Score

Loss = Tensor | Mapping[str, Tensor]  # or its terms, by name

SECONDS_BETWEEN_REPORTS = 2


class TrainingLog:
    def __init__(self, label: str, epochs: int) -> None:
        self.label, self.epochs = label, epochs
        self.now = monitor.current().now
        self.losses: list[float] = []
        self.terms: list[dict[str, float]] = []
        self.scores: list[Score] = []

    def begin_epoch(self, steps: int) -> None:
        self.steps = steps
        self.started = self.reported = self.now()
        self.step_losses: list[Tensor] = []
        self.step_terms: dict[str, list[Tensor]] = defaultdict(list)

    def step(self, loss: Loss) -> Tensor:
        """Note a step's loss, without reading it from the device, and return it as one tensor."""
        if not isinstance(loss, Tensor):
            # A sum over no earlier tasks is the number 0.
            terms = {name: t for name, t in loss.items() if isinstance(t, Tensor) or t != 0}
            for name, term in terms.items():
                self.step_terms[str(name)].append(torch.as_tensor(term).detach())
            loss = reduce(torch.add, terms.values())
        if self.step_losses and self.now() - self.reported > SECONDS_BETWEEN_REPORTS:
            self._emit("steps", share=len(self.step_losses) / self.steps)
            self.reported = self.now()
        self.step_losses.append(loss.detach())
        return loss

    def mean_loss(self) -> float:
        return self._mean(self.step_losses)

    def end_epoch(self, score: Score, lr: float) -> None:
        loss, terms = self.mean_loss(), {n: self._mean(t) for n, t in self.step_terms.items()}
        self._emit(
            "epoch",
            lr=lr,
            loss=loss,
            terms=terms,
            validation_loss=None if score is UNSCORED else score.loss,
            validation_accuracy=None if score is UNSCORED else score.accuracy,
        )
        self.losses.append(loss)
        self.terms.append(terms)
        self.scores.append(score)

    def finish(self, kept_epoch: int) -> None:
        scores = [score for score in self.scores if score is not UNSCORED]
        names = dict.fromkeys(name for terms in self.terms for name in terms)
        monitor.emit(
            "curve",
            label=self.label,
            kept_epoch=kept_epoch,
            loss=[round(loss, 4) for loss in self.losses],
            terms={name: [float(f"{t.get(name, 0):.4g}") for t in self.terms] for name in names},
            validation_loss=[round(score.loss, 4) for score in scores],
            validation_accuracy=[round(score.accuracy, 2) for score in scores],
        )

    def _mean(self, values: list[Tensor]) -> float:
        """Over all the epoch's steps, so that the terms add up to the loss."""
        return torch.stack(values).mean().item() * (len(values) / len(self.step_losses))

    def _emit(self, kind: str, **values: object) -> None:
        place = {"label": self.label, "epoch": len(self.losses) + 1, "epochs": self.epochs}
        monitor.emit(kind, **place, **values, seconds=self.now() - self.started)
