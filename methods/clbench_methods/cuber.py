"""CUBER: TRGP that may also change an old task's subspace, while both tasks' gradients agree.

No public code exists, so this follows the paper. The manual lists what the paper leaves open.
"""

from typing import Literal

import torch
from torch import Tensor

from clbench import Preset, Task, option
from clbench.kit import constrained, fit
from clbench_methods.benchmarks import FIVE, MINI
from clbench_methods.trgp import Trgp

PAPER = "CUBER's paper"
GRADIENT_BATCH = 64


class Cuber(Trgp):
    """TRGP with backward transfer: agreeing tasks may change old subspaces, at a penalty."""

    class Options(Trgp.Options):
        agreement: float = option(
            0.0, "ε₂: the cosine between two tasks' gradients that regime 3 needs.", ge=-1
        )
        drift_penalty: float = option(2.0, "λ: the weight of ‖(W − W⁰)B_j‖ in regime 3.", ge=0)
        degenerate_each: Literal["step", "epoch"] = option(
            "step", "Test the agreement on each step's gradient, or on each epoch's mean."
        )

    options: Options
    presets = (
        *Trgp.presets,
        Preset("unused lines in TRGP's code", degenerate_each="epoch"),
        Preset(PAPER, "paper", FIVE, epochs=200),
        Preset(PAPER, "paper", MINI, epochs=100),
    )
    citation = "Lin, Yang, Fan and Zhang, Beyond Not-Forgetting, NeurIPS 2022"

    def setup(self) -> None:
        super().setup()
        self.state |= {"gradients": {}, "transfer_steps": 0}  # Ĝ_j, by task and weight name

    def train(self, task: Task) -> None:
        network, each_step = self.network, self.options.degenerate_each == "step"
        transfers = self.regime_3(task, self.select_trust_regions(task))
        live = dict(transfers)
        # Regime 3 needs a layer's whole gradient, and projects it itself.
        constraints = {
            n: self.constraint(n, task.index, protect=n not in live) for n in network.layers
        }

        def retire() -> None:
            """A layer with no task left in regime 3 takes TRGP's cheaper path."""
            for name in [name for name, transfer in live.items() if not transfer.active.any()]:
                constraints[name] = self.constraint(name, task.index)
                del live[name]

        def adjust() -> None:
            for transfer in live.values():
                transfer.adjust(degenerate=each_step)
            if network.head(task.index).is_cpu:  # a GPU would have to wait for the answer
                retire()

        def after_epoch() -> None:
            for transfer in () if each_step else live.values():
                transfer.degenerate()
            retire()

        fit(
            network,
            task,
            self.options,
            parameters=self.trained(task),
            forward=constrained(network, constraints),
            adjust=adjust,
            after_epoch=after_epoch,
        )
        summaries = {name: transfer.summary() for name, transfer in transfers.items()}
        self.record("regime_3", layers=summaries)
        self.state["transfer_steps"] += sum(int(t.steps.sum()) for t in transfers.values())
        self.state["gradients"][task.index] = self.mean_gradient(
            self.predict, task.train, task.index, GRADIENT_BATCH
        )

    def regime_3(self, task: Task, probe: dict[str, Tensor]) -> dict[str, "Transfer"]:
        """The layers in which a trusted task's Ĝ_j agrees with G₀."""
        transfers = {}
        for name, gradient in probe.items():
            trusted = self.state["regions"][name][task.index]
            old = {j: self.state["gradients"][j][name] for j in trusted}
            agreeing = {
                j: g for j, g in old.items() if cosine(g, gradient) >= self.options.agreement
            }
            if agreeing:
                transfers[name] = Transfer(self, name, agreeing)
        return transfers

    def notes(self) -> list[str]:
        if len(self.state["gradients"]) > 1 and not self.state["transfer_steps"]:
            return ["No step was taken in regime 3, so this is TRGP."]
        return []


class Transfer:
    """One layer's regime 3. Its flags stay on the device, so that a step reads nothing back."""

    def __init__(self, method: Cuber, name: str, old_gradients: dict[int, Tensor]) -> None:
        self.options, self.old_gradients = method.options, old_gradients
        self.weight, self.memory = method.network.weights[name], method.state["memory"][name]
        self.start = self.weight.detach().flatten(1).clone()  # W⁰
        self.bases = [method.basis(name, j) for j in old_gradients]
        self.unchecked = torch.zeros_like(self.start)  # the gradient since the last test

        columns = method.state["columns"][name]
        uses = self.memory.new_zeros(len(columns), self.memory.shape[1], dtype=torch.bool)
        for j, indices in columns.items():
            uses[j, indices] = True
        self.uses = uses[list(old_gradients)]
        self.used_by_others = uses[[j for j in columns if j not in old_gradients]].any(0)
        self.active = uses.new_ones(len(old_gradients))
        self.steps = uses.new_zeros(len(old_gradients), dtype=torch.int64)
        self.free_at_first = int((~self.protected()).sum())

    def protected(self) -> Tensor:
        """The columns of M_P: those that any task in regime 1 or 2 uses."""
        return torch.logical_or(self.used_by_others, (self.uses & ~self.active[:, None]).any(0))

    def adjust(self, *, degenerate: bool) -> None:
        """Add the penalty's gradient λ·D·B_jᵀ/‖D‖, then G ← G − G M_P M_Pᵀ."""
        assert self.weight.grad is not None
        gradient = self.weight.grad.view(self.start.shape)
        self.unchecked += gradient
        if degenerate:
            self.degenerate()
        change = self.weight.detach().flatten(1) - self.start
        for basis, active in zip(self.bases, self.active, strict=True):
            drift = change @ basis
            gradient.addmm_(drift * (active * self.options.drift_penalty / norm(drift)), basis.T)
        gradient.addmm_((gradient @ self.memory) * self.protected(), self.memory.T, alpha=-1)
        self.steps += self.active

    def degenerate(self) -> None:
        """A task whose Ĝ_j no longer agrees moves to regime 2, for good."""
        cosines = torch.stack([cosine(old, self.unchecked) for old in self.old_gradients.values()])
        self.active &= cosines >= self.options.agreement
        self.unchecked.zero_()

    def summary(self) -> dict[str, object]:
        tasks = list(self.old_gradients)
        return {"tasks": tasks, "steps": self.steps.tolist(), "free_columns": self.free_at_first}


def cosine(first: Tensor, second: Tensor) -> Tensor:
    return first.flatten().dot(second.flatten()) / norm(first) / norm(second)


def norm(matrix: Tensor) -> Tensor:
    """The Frobenius norm, as a divisor: it is 1 for a matrix of zeros."""
    length = matrix.flatten().dot(matrix.flatten()).sqrt()
    return length.where(length > 0, 1)
