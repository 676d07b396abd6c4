"""iCaRL: distil the old classes while learning the new, and predict the nearest exemplar mean."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Task
from clbench_methods.exemplars import WithExemplars


class Icarl(WithExemplars):
    """Incremental classifier and representation learning, with herded exemplars."""

    citation = (
        "Rebuffi et al., iCaRL: Incremental Classifier and Representation Learning, CVPR 2017"
    )

    def learn(self, task: Task) -> None:
        seen = self.network.outputs.seen
        self.train(task, lambda logits, *rest: binary_cross_entropy(logits[:, :seen], *rest))
        memory = self.memory
        memory.balance(task, self.herd)
        features, classes = self.features(memory["x"]), range(seen)
        means = [features[memory["y"] == label].mean(0) for label in classes]
        self.state["means"] = F.normalize(torch.stack(means))

    def predict(self, x: Tensor, task_id: Any) -> Tensor:
        """Between unit vectors, the nearest is the one of the largest product."""
        means: Tensor = self.state["means"]
        return self.features(x) @ means.T


def binary_cross_entropy(logits: Tensor, taught: Tensor, y: Tensor) -> Tensor:
    """Summed over classes. An old class's target is the teacher's, and a new one's is the label."""
    new_classes = torch.arange(taught.shape[1], logits.shape[1], device=y.device)
    targets = torch.cat([taught.detach().sigmoid(), new_classes == y[:, None]], 1)
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(y)
