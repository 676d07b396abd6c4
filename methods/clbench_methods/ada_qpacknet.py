"""Ada-QPackNet: each task trains a sparse network, and packs it into spare bits of shared slots.

The authors' code is a fragment, so this is a reconstruction. The manual lists what is ours.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from clbench import Method, Preset, RunError, Task, Training, Traits, option, overridable
from clbench.kit import evaluate, fit, pack, unpack, unprotected
from clbench_methods.benchmarks import (
    MINI,
    PRETRAINED_ADAM,
    PUBLISHED,
    SUPERCLASSES,
    TINY,
    leaf_epochs,
    tuned_rates,
)
from clbench_methods.wsn import ADAM_RATES

CODE = "Ada-QPackNet's code"
SLOT_BITS = 32
ACCURACY_WEIGHT = 0.8  # in a ticket's fitness; the rest is its sparsity
LLOYD_ROUNDS = 100

Tensors = dict[str, Tensor]  # by weight name


class AdaQPackNet(Method):
    """Pruning and adaptive quantisation, so that several tasks fit in one 32-bit weight."""

    class Options(Training):
        shortened_with_epochs = ("candidate_epochs",)

        min_drop: float = option(0.4, "V_min: the least fraction pruned from a layer.", ge=0, lt=1)
        max_drop: float = option(0.7, "V_max: the most fraction pruned from a layer.", ge=0, lt=1)
        candidates: int = option(4, "P: the random tickets that compete for each task.", ge=1)
        candidate_epochs: int = option(1, "The epochs that each ticket is judged after.", ge=1)
        max_bits: int = option(6, "The widest codebook index.", ge=1, le=16)
        tolerance: float = option(2.0, "δ: the points of accuracy that quantising may cost.", ge=0)

        @model_validator(mode="after")
        def _drops_are_a_range(self) -> Self:
            if self.min_drop > self.max_drop:
                raise ValueError(f"min_drop={self.min_drop} is above max_drop={self.max_drop}")
            return self

    options: Options
    presets = (
        Preset(CODE, lr=1e-3, weight_decay=1e-3, min_drop=0.4, max_drop=0.7),
        Preset(CODE, max_bits=6, tolerance=2),
        Preset("ours", monitor="loss", candidates=4),
        Preset("ours", None, "digits", lr=0.01),
        # With the code's values, slots would run out before 20 tasks.
        Preset("ours", None, SUPERCLASSES + MINI, min_drop=0.65, max_drop=0.85, max_bits=4),
        Preset("ours", None, TINY, min_drop=0.8, max_drop=0.9, max_bits=4),
        Preset("ours", "paper", PUBLISHED, schedule="plateau", candidate_epochs=5),
        *leaf_epochs("ours"),
        *PRETRAINED_ADAM,
        # Tickets prune at random, which a pretrained network does not survive.
        Preset.pretrained("ours", min_drop=0, max_drop=0, candidates=1),
        *tuned_rates(cifar100=0.003, fashion_mnist=0.001),
    )
    search_space = ADAM_RATES
    needs_validation = True
    traits = Traits(forget_free=True, stores_weights=False)
    citation = "Pietroń et al., Ada-QPackNet, ECAI 2023"

    def setup(self) -> None:
        weights = self.network.weights.items()
        self.state = {
            "words": {name: torch.zeros_like(w, dtype=torch.int32) for name, w in weights},
            "tasks": [],  # each one's width, packed mask and codebooks
            "over_tolerance": [],
        }

    def learn(self, task: Task) -> None:
        used = self.bits_used(task.index)
        mask = self.search_tickets(task, self.eligible_slots(used))
        unquantised = self.train_under(mask, task, self.options)

        kept = {name: w.detach()[mask[name]] for name, w in self.network.weights.items()}
        ordered = {name: values.sort().values.cpu() for name, values in kept.items()}
        codebooks, accuracies = {}, {}

        def accuracy_at(bits: int) -> float:
            books = {n: k_means(v, 2**bits).to(self.network.device) for n, v in ordered.items()}
            indices = self.quantise(books)
            weights = {n: decode(indices[n], books[n], mask[n]) for n in mask}
            forward = partial(self.network, weights=weights)
            self.network.gather_statistics(forward, task.train, task.index)
            score = evaluate(forward, task.validation, task.index)
            codebooks[bits], accuracies[bits] = books, score.accuracy
            return score.accuracy

        bits = narrowest_width(accuracy_at, unquantised, self.options)
        if unquantised - accuracies[bits] >= self.options.tolerance:
            self.state["over_tolerance"].append(task.index)
        for name, indices in self.quantise(codebooks[bits]).items():
            write(self.state["words"][name], indices * mask[name], used[name])
        packed = {name: pack(slots) for name, slots in mask.items()}
        self.state["tasks"].append({"bits": bits, "mask": packed, "codebooks": codebooks[bits]})
        self.record(
            "packed", bits=bits, before=unquantised, after=accuracies[bits], **self.capacity()
        )

    def predict(self, x: Tensor, task_id: int) -> Tensor:
        return self.network.forward(x, task_id, self.decoded(task_id))

    def notes(self) -> list[str]:
        if not self.state["over_tolerance"]:
            return []
        return ["On some tasks even max_bits cost more validation accuracy than the tolerance."]

    def eligible_slots(self, used: Tensors) -> Tensors:
        eligible = {name: bits <= SLOT_BITS - self.options.max_bits for name, bits in used.items()}
        for name, slots in eligible.items():
            if not slots.any():
                raise RunError(
                    f"the layer {name.removesuffix('.weight')} is full. To fit more tasks,"
                    " raise min_drop and max_drop, or lower max_bits."
                )
        return eligible

    @overridable
    def search_tickets(self, task: Task, eligible: Tensors) -> Tensors:
        """Train random tickets briefly. Returns the fittest, whose weights the network keeps."""
        network, options = self.network, self.options
        brief = options.model_copy(update={"epochs": options.candidate_epochs, "steps": None})
        untouched, best = deepcopy(network.state_dict()), -1.0
        for number in range(1, options.candidates + 1):
            mask = {name: draw_ticket(slots, options) for name, slots in eligible.items()}
            network.load_state_dict(untouched)
            fresh = network.fresh_parameters()
            for name, weight in network.weights.items():
                weight.detach().copy_(fresh[name].where(mask[name], 0))
            accuracy = self.train_under(mask, task, brief, f"candidate {number}") / 100
            sparsity = 1 - sum(int(m.sum()) for m in mask.values()) / self.slot_count
            fitness = ACCURACY_WEIGHT * accuracy + (1 - ACCURACY_WEIGHT) * sparsity
            self.record("candidate", accuracy=100 * accuracy, sparsity=sparsity, fitness=fitness)
            if fitness > best:
                best, winner, trained = fitness, mask, deepcopy(network.state_dict())
        network.load_state_dict(trained)
        return winner

    def train_under(self, mask: Tensors, task: Task, options: Training, label: str = "") -> float:
        """Returns the validation accuracy. A pruned weight gets no gradient, so it stays 0."""
        weights = self.network.weights
        factors = [(weight, mask[name].to(weight.dtype)) for name, weight in weights.items()]

        def prune() -> None:
            for weight, factor in factors:
                if weight.grad is not None:
                    weight.grad.mul_(factor)

        trained = [*weights.values(), *unprotected(self.network, task, options)]
        score = fit(self.network, task, options, parameters=trained, adjust=prune, label=label)
        return score.accuracy

    def quantise(self, codebooks: Tensors) -> Tensors:
        return {n: nearest(w.detach(), codebooks[n]) for n, w in self.network.weights.items()}

    def decoded(self, task_id: int) -> Tensors:
        stored, offsets = self.state["tasks"][task_id], self.bits_used(task_id)
        return {
            name: decode(
                read(words, offsets[name], stored["bits"]),
                stored["codebooks"][name],
                unpack(stored["mask"][name], words),
            )
            for name, words in self.state["words"].items()
        }

    def bits_used(self, task_count: int) -> Tensors:
        """u = Σ b_s·m_s over the first tasks, which is also where the next task's bits begin."""
        used = {n: torch.zeros_like(w, dtype=torch.uint8) for n, w in self.state["words"].items()}
        for stored in self.state["tasks"][:task_count]:
            for name, bits in used.items():
                bits.add_(
                    unpack(stored["mask"][name], bits).view(torch.uint8), alpha=stored["bits"]
                )
        return used

    @property
    def slot_count(self) -> int:
        return sum(weight.numel() for weight in self.network.weights.values())

    def capacity(self) -> dict[str, float]:
        """Storage as a share of one dense float32 trunk. The total adds masks and codebooks."""
        tasks, dense = self.state["tasks"], SLOT_BITS * self.slot_count
        slots = sum(int(bits.sum()) for bits in self.bits_used(len(tasks)).values())
        books = sum(SLOT_BITS * len(stored["codebooks"]) * 2 ** stored["bits"] for stored in tasks)
        heads = sum(SLOT_BITS * self.network.head(task).numel() for task in range(len(tasks)))
        total = slots + len(tasks) * self.slot_count + books
        return {"slots": slots / dense, "total": total / dense, "heads": heads / dense}


def draw_ticket(eligible: Tensor, options: AdaQPackNet.Options) -> Tensor:
    """The eligible slots, less a random ⌊v·|E|⌋ of them, for v drawn from [V_min, V_max]."""
    drop = options.min_drop + (options.max_drop - options.min_drop) * torch.rand(()).item()
    count = int(eligible.sum())
    kept = torch.randperm(count, device=eligible.device) >= int(drop * count)
    return torch.zeros_like(eligible).masked_scatter_(eligible, kept)


def narrowest_width(
    accuracy_at: Callable[[int], float], unquantised: float, options: AdaQPackNet.Options
) -> int:
    """Narrow from max_bits, and stop at the first width that costs δ or more."""
    for bits in range(options.max_bits, 0, -1):
        if unquantised - accuracy_at(bits) >= options.tolerance:
            return min(bits + 1, options.max_bits)
    return 1


def k_means(ascending: Tensor, count: int) -> Tensor:
    """Lloyd's iteration from the quantiles. A cluster is a run of the sorted values."""
    distinct: Tensor = ascending.unique_consecutive()
    if len(distinct) <= count:
        return distinct
    values = ascending.double()
    sums = torch.cat([values.new_zeros(1), values.cumsum(0)])
    centroids = values[(2 * torch.arange(count) + 1) * len(values) // (2 * count)]
    edges = torch.zeros(count + 1, dtype=torch.int64)
    for _ in range(LLOYD_ROUNDS):
        inner = torch.searchsorted(values, midpoints(centroids), right=True)
        previous, edges = edges, torch.cat([edges[:1], inner, torch.tensor([len(values)])])
        if torch.equal(previous, edges):
            break
        means = sums[edges].diff() / edges.diff()
        centroids = means.where(edges.diff() > 0, centroids).sort().values
    return centroids.to(ascending.dtype)


def midpoints(centroids: Tensor) -> Tensor:
    return (centroids[1:] + centroids[:-1]) / 2


def nearest(weight: Tensor, codebook: Tensor) -> Tensor:
    return torch.bucketize(weight, midpoints(codebook), out_int32=True)


def decode(indices: Tensor, codebook: Tensor, mask: Tensor) -> Tensor:
    """Outside the mask, `indices` may be another task's bits."""
    return codebook.index_select(0, (indices * mask).flatten()).view(mask.shape) * mask


def write(words: Tensor, indices: Tensor, offsets: Tensor) -> None:
    words |= indices << offsets


def read(words: Tensor, offsets: Tensor, bits: int) -> Tensor:
    return (words >> offsets) & ((1 << bits) - 1)
