"""The network as the last task left it, and the loss that keeps its answers."""

from contextlib import nullcontext
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench.api.network import Network


class Teacher:
    """A frozen copy. Made at the start of `learn`, it needs no place in the method's state."""

    def __init__(self, network: Network) -> None:
        self._network = deepcopy(network).eval()

    @torch.no_grad()
    def __call__(self, x: Tensor, task_id: int) -> Tensor:
        """Its `all_logits`, for images of the task that is being learned."""
        # That task has no statistics of its own yet.
        with self._network.probing() if self._network.knows_task else nullcontext():
            return self._network.all_logits(x, task_id)


def distillation(logits: Tensor, taught: Tensor, temperature: float) -> Tensor:
    """The mean of −Σ softmax(taught / T) · log softmax(logits / T).

    Units of `logits` past those of `taught` are in the softmax, with a target of 0.
    """
    log_p = F.log_softmax(logits / temperature, 1)[:, : taught.shape[1]]
    return -(F.softmax(taught / temperature, 1) * log_p).sum(1).mean()
