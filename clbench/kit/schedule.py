"""The rate in each epoch of a call of `fit`, and the epoch that is kept."""

import math
from typing import NamedTuple

from clbench.api.training import Training


class Score(NamedTuple):
    loss: float
    accuracy: float  # percent


UNSCORED = Score(math.nan, math.nan)  # with no validation data


class Schedule:
    """The learning rate of each epoch, the epoch to keep, and when to stop."""

    def __init__(self, options: Training) -> None:
        self.options = options
        self.lr = options.lr
        self.epoch = self.kept_epoch = self.waited = 0
        self.best = Score(loss=math.inf, accuracy=-math.inf)
        self.finished = False

    def step(self, score: Score) -> None:
        options = self.options
        self.epoch += 1
        self.waited += 1
        if self._is_best(score):
            self.best, self.waited = score, 0
        if self.waited == 0 or options.keep == "last" or score is UNSCORED:
            self.kept_epoch = self.epoch

        if options.schedule == "cosine":
            self.lr = options.lr * (1 + math.cos(math.pi * self.epoch / options.epochs)) / 2
        elif options.schedule == "quarter_cosine":  # CODA-Prompt's, which starts an epoch late
            progress = (self.epoch - 1) / max(1, options.epochs - 1)
            self.lr = options.lr * math.cos(0.99 * math.pi / 2 * progress)
        elif options.schedule == "milestones" and self.epoch in options.milestones:
            self.lr /= options.lr_divisor
        elif options.schedule == "plateau" and self.waited == options.patience:
            floor = options.min_lr if options.train_at_min_lr and self.lr > options.min_lr else 0
            self.lr, self.waited = max(self.lr / options.lr_divisor, floor), 0
            self.finished = self.lr < options.min_lr
        self.finished |= self.epoch == options.epochs

    def _is_best(self, score: Score) -> bool:
        is_tie = score.accuracy == self.best.accuracy
        if self.options.monitor == "loss" or (is_tie and self.options.tie_break == "loss"):
            return score.loss < self.best.loss
        return score.accuracy > self.best.accuracy
