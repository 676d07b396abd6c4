"""LEAF: WSN that goes back to a chosen task when later tasks have taught it something new.

Equation numbers are those of the paper.
"""

from copy import deepcopy
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Preset, Split, Task, Traits, option, overridable
from clbench.kit import evaluate, masked
from clbench_methods.benchmarks import PUBLISHED
from clbench_methods.wsn import CODE, Mask, Wsn

PROBE_IMAGES = 64
BASELINE_DISTANCES = 5  # μ is the mean of at most this many first distances


class Leaf(Wsn):
    """WSN that retrains a chosen task when a change detector finds new knowledge."""

    class Options(Wsn.Options):
        shortened_with_epochs = ("revisit_epochs",)

        buffer_fraction: float = option(
            1.0, "The fraction of the chosen task's training images that is kept.", gt=0, le=1
        )
        revisit_epochs: int = option(5, "The most epochs for one revisit.", ge=1)
        keep_if_better: bool = option(False, "Undo a revisit unless validation accuracy rose.")
        scale: Literal["relative", "raw"] = option(
            "relative", "The detector's input: (W − μ) / μ, or W − μ as in the authors' code."
        )
        allowance: float = option(0.0, "k: the change that the detector ignores.", ge=0)
        threshold: float = option(1.0, "h: the summed change that starts a revisit.", ge=0)

    options: Options
    presets = (
        *Wsn.presets,
        Preset(CODE, "paper", PUBLISHED, revisit_epochs=100),
        # Distances grow half as fast as under `fast`, so this also first fires after task 4.
        Preset("ours", "paper", PUBLISHED, threshold=0.5),
    )
    needs_validation = takes_several_chosen_tasks = True
    traits = Traits(forget_free=True, uses_chosen_task=True)
    citation = "Wong, Koh and Dobbie, Learning After Learning, ECAI 2024"

    def setup(self) -> None:
        super().setup()
        self.state |= {"detector": new_detector(), "revisits": 0}
        self.state |= {str(later): {"detector": new_detector()} for later in self.chosen_tasks[1:]}

    def kept_for(self, chosen: int) -> dict[str, Any]:
        """The part of `state` with a chosen task's buffer and detector."""
        return self.state if chosen == self.chosen_tasks[0] else self.state[str(chosen)]

    def learn(self, task: Task) -> None:
        super().learn(task)
        for chosen in self.chosen_tasks:
            if chosen == task.index:
                self.fill_buffer(task)
            elif chosen < task.index and self.should_revisit(chosen):
                self.revisit(chosen, task)

    def notes(self) -> list[str]:
        if self.state["detector"]["distances"] and not self.state["revisits"]:
            return ["The detector never fired, so there was no revisit."]
        return []

    def fill_buffer(self, task: Task) -> None:
        train = self.choose_buffer(task)
        self.kept_for(task.index)["buffer"] = {
            "classes": task.classes,
            "train": {"x": train.x, "y": train.y},
            "validation": {"x": task.validation.x, "y": task.validation.y},
        }

    @overridable
    def choose_buffer(self, task: Task) -> Split:
        """The training examples to keep of a chosen task, which has just been learned."""
        kept = []
        for label in range(len(task.classes)):
            members = (task.train.y == label).nonzero().flatten()
            count = max(1, round(self.options.buffer_fraction * len(members)))
            kept.append(members[torch.randperm(len(members))[:count]])
        return task.train.subset(torch.cat(kept).sort().values)

    def others(self, chosen: int) -> Mask:
        """M′: every weight that a task other than this one uses."""
        return self.union(mask for task, mask in self.state["masks"].items() if task != chosen)

    @overridable
    def should_revisit(self, chosen: int) -> bool:
        """Whether to train a chosen task again. It is asked after each later task."""
        distance, threshold = self.distance(chosen), self.options.threshold
        reading = detect(self.kept_for(chosen)["detector"], distance, self.options)
        self.record("detect", chosen=chosen, distance=distance, threshold=threshold, **reading)
        return bool(reading["fired"])

    @overridable
    def distance(self, chosen: int) -> float:
        """The detector's input W: how far what the other tasks know lies from a chosen task."""
        masks = self.state["masks"][chosen], self.others(chosen)
        return wasserstein(*(self.gradient_under(mask, chosen) for mask in masks))

    def gradient_under(self, mask: Mask, chosen: int) -> Tensor:
        """Equation 10: g ⊙ mask over all trunk weights, on one fixed batch of the chosen task."""
        weights, buffer = self.network.weights, self.kept_for(chosen)["buffer"]["train"]
        x, y = buffer["x"][:PROBE_IMAGES], buffer["y"][:PROBE_IMAGES]
        with self.network.probing():
            loss = F.cross_entropy(self.network(x, chosen, masked(weights, mask)), y)
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def revisit(self, chosen: int, current: Task) -> None:
        """Equation 9: train the chosen task again on the buffer, with M′ frozen."""
        buffer = self.kept_for(chosen)["buffer"]
        train = replace(current.train, **buffer["train"])
        validation = replace(current.validation, **buffer["validation"])
        task = Task(chosen, buffer["classes"], train, validation)
        options = self.options.model_copy(
            update={"epochs": self.options.revisit_epochs, "steps": None}
        )
        undo = deepcopy((self.network.state_dict(), self.state)) if options.keep_if_better else None

        before = evaluate(self.predict, validation, chosen).accuracy
        head = [self.network.head(chosen)]
        after = self.train_subnetwork(task, options, self.others(chosen), head, "revisit").accuracy
        if undo and after <= before:
            self.network.load_state_dict(undo[0])
            self.state = undo[1]
        self.state["revisits"] += 1
        kept = not undo or after > before
        self.record("revisit", chosen=chosen, before=before, after=after, kept=kept)


class LeafNoDetector(Leaf):
    """LEAF with no change detector: it revisits after every later task."""

    def should_revisit(self, chosen: int) -> bool:
        return True


class LeafNoUpdate(Leaf):
    """LEAF with no update: it keeps the buffer and never revisits."""

    def should_revisit(self, chosen: int) -> bool:
        return False


class LeafControl(LeafNoUpdate):
    """LEAF's control: revisits before anything new is learned, which only add training."""

    class Options(Leaf.Options):
        revisits: int = option(1, "How many. A fair control has as many as that seed's LEAF.", ge=0)

    options: Options
    traits = Leaf.traits.model_copy(update={"reference": True})

    def learn(self, task: Task) -> None:
        if task.index - 1 in self.chosen_tasks:
            for _ in range(self.options.revisits):
                self.revisit(task.index - 1, task)
        super().learn(task)


def wasserstein(first: Tensor, second: Tensor) -> float:
    """Equation 11: the Wasserstein-1 distance between two sets of equally many numbers."""
    return (ascending(first) - ascending(second)).abs().mean().item()


def ascending(values: Tensor) -> Tensor:
    # On a CPU numpy's vectorised sort is many times faster than PyTorch's.
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


def new_detector() -> dict[str, Any]:
    return {"distances": [], "upper": 0.0, "lower": 0.0}


def detect(detector: dict[str, Any], distance: float, options: Leaf.Options) -> dict[str, Any]:
    """Equation 12: feed one distance to a two-sided CUSUM, and return its reading."""
    mean = fmean(detector["distances"][:BASELINE_DISTANCES] or [distance])
    change = distance - mean
    if options.scale == "relative":
        change /= mean or distance or 1  # a rise from μ = 0 counts as a doubling
    upper = max(0.0, detector["upper"] + change - options.allowance)
    lower = max(0.0, detector["lower"] - change - options.allowance)
    fired = max(upper, lower) > options.threshold
    detector["distances"].append(distance)
    detector["upper"], detector["lower"] = (0.0, 0.0) if fired else (upper, lower)
    return {"upper": upper, "lower": lower, "fired": fired}
