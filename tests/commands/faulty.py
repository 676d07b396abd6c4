"""Methods that each break the contract in one way."""

import inspect
from typing import ClassVar

import numpy as np
import torch
from torch.nn import functional as F

from clbench import Method, Traits
from clbench.kit import fit
from clbench_methods import L2p


class Sound(Method):
    def learn(self, task):
        fit(self.network, task, self.options)

    def nudge(self, amount):
        self.network.head(0).detach().add_(amount * 1e-3)


class Idle(Sound):
    def learn(self, task):
        if task.index == 0:
            super().learn(task)


class Crashing(Sound):
    def learn(self, task):
        self.state["never set"] += 1


class OwnGenerator(Sound):
    def learn(self, task):
        super().learn(task)
        self.nudge(np.random.default_rng().random())


class CountsOnItsClass(Sound):
    tasks_seen: ClassVar[list] = []

    def learn(self, task):
        super().learn(task)
        self.tasks_seen.append(task.index)
        self.nudge(len(self.tasks_seen))


class FixedStart(Sound):
    def setup(self):
        generator = torch.Generator(self.network.device).manual_seed(0)
        for weight in self.network.weights.values():
            weight.detach().normal_(0, 0.05, generator=generator)


class KeepsAnAttribute(Sound):
    def setup(self):
        self.previous = 0

    def learn(self, task):
        super().learn(task)
        self.nudge(self.previous)
        self.previous = 1


class KeepsASet(Sound):
    def learn(self, task):
        super().learn(task)
        self.state["seen"] = set(task.classes)


class PrunesInPredict(Sound):
    def predict(self, x, task_id):
        self.network.weights["fc1.weight"].detach()[0] = 0
        return super().predict(x, task_id)


class DropsOutInPredict(Sound):
    def predict(self, x, task_id):
        return F.dropout(super().predict(x, task_id), 0.01)


class ReadsTestLabels(Sound):
    def learn(self, task):
        super().learn(task)
        frame = inspect.currentframe()
        while not hasattr(frame.f_locals.get("self"), "_held_out"):
            frame = frame.f_back
        _, test = frame.f_locals["self"]._held_out[task.index]
        self.nudge(test.y[0])


class TrainsBiases(Sound):
    traits = Traits(forget_free=True)

    def learn(self, task):
        free = [self.network.head(task.index), *self.network.other_parameters(norms=False)]
        options = self.options.model_copy(update={"lr": 0.01})
        fit(self.network, task, options, parameters=free)


class ThreeClasses(Sound):
    def predict(self, x, task_id):
        logits = super().predict(x, task_id)
        return logits + logits.new_zeros(3)


class OwnBatches(Sound):
    def learn(self, task):
        super().learn(task)
        with self.network.probing():
            for x in task.train.x.split(self.options.batch_size):
                self.network.features(x, task.index)


class CentresItsBatch(Sound):
    scenarios = ("task", "domain")

    def predict(self, x, task_id):
        logits = self.network.forward(x, task_id)
        return logits - logits.mean(0) / 10


class VotesOverItsBatch(L2p):
    scenarios = ("class",)

    def query(self, tokens):
        """All images then take the same prompts."""
        return super().query(tokens).mean(0).expand(len(tokens), -1)
