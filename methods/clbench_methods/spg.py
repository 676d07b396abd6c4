"""SPG: each parameter's gradient is damped by how much earlier tasks depend on it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Method, Preset, Task, overridable
from clbench.kit import fit
from clbench_methods.benchmarks import PRETRAINED_SGD, PUBLISHED, leaf_epochs, tuned_rates
from clbench_methods.sgd import FAST_SUPERCLASSES, SGD_RATES, PlainSgd

CODE = "SPG's code"
HEAD_CLIP = 1e4
PLATEAU = {
    "schedule": "plateau",
    "patience": 5,
    "lr_divisor": 3,
    "min_lr": 1e-3,
    "train_at_min_lr": True,
}


class Spg(Method):
    """Soft-masking of parameter-level gradient flow, with cross-head importance."""

    Options = PlainSgd
    options: PlainSgd
    presets = (
        # The code's 0.25 suits its own network, and costs about 16 points on our AlexNet.
        Preset("ours", lr=0.05),
        Preset("ours", None, "digits", lr=0.25),
        Preset(CODE, monitor="loss"),
        Preset(CODE, "paper", PUBLISHED, **PLATEAU),
        *leaf_epochs("ours"),
        *PRETRAINED_SGD,
        *tuned_rates(cifar100=0.1, fashion_mnist=0.03),
        FAST_SUPERCLASSES,
    )
    search_space = SGD_RATES
    citation = "Konishi et al., Parameter-Level Soft-Masking for Continual Learning, ICML 2023"

    def setup(self) -> None:
        self.state = {"importance": [torch.zeros_like(p) for p in self.extractor]}  # Γ

    @property
    def extractor(self) -> list[Tensor]:
        others = self.network.other_parameters(norms=self.options.train_norm)
        return [*self.network.weights.values(), *others]

    def learn(self, task: Task) -> None:
        extractor, head = self.extractor, self.network.head(task.index)
        flows = [1 - importance for importance in self.state["importance"]]
        head_flow = 1 - self.mean_importance()

        def damp() -> None:
            torch.nn.utils.clip_grad_norm_(head, HEAD_CLIP)
            for parameter, flow in [*zip(extractor, flows, strict=True), (head, head_flow)]:
                if parameter.grad is not None:
                    parameter.grad.mul_(flow)

        fit(self.network, task, self.options, parameters=[*extractor, head], adjust=damp)
        for gradients in self.gradients_by_head(task):
            for accumulated, gradient in zip(self.state["importance"], gradients, strict=True):
                accumulated.clamp_(min=importance(gradient))
        self.record("importance", mean=self.mean_importance())

    @overridable
    def gradients_by_head(self, task: Task) -> list[list[Tensor]]:
        """G^τ over the task's data: of the loss for its own head, of Σ logits for an older one."""
        network, extractor = self.network, self.extractor
        sums = [[torch.zeros_like(p) for p in extractor] for _ in range(task.index + 1)]
        with network.probing(dropout=True):
            for x, y in task.train.batches(self.options.batch_size):
                features = network.features(x, task.index)
                for head, totals in enumerate(sums):
                    logits = F.linear(features, network.head(head))
                    loss = F.cross_entropy(logits, y) if head == task.index else logits.sum()
                    gradients = torch.autograd.grad(
                        loss, extractor, retain_graph=True, materialize_grads=True
                    )
                    torch._foreach_add_(totals, gradients)
        return sums

    def mean_importance(self) -> float:
        tensors = self.state["importance"]
        return float(sum(t.sum() for t in tensors) / sum(t.numel() for t in tensors))


def importance(gradient: Tensor) -> Tensor:
    """|tanh Z|, where Z is the gradient standardised within its tensor."""
    if gradient.min() == gradient.max():
        return torch.zeros_like(gradient)
    precise = gradient.double()  # the variance of tiny gradients underflows in float32
    return ((precise - precise.mean()) / precise.std()).tanh().abs().to(gradient.dtype)
