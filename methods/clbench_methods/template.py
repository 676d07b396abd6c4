"""A method for clbench. Run it, check it, then put your own idea in `learn`:

clbench run --methods finetune,NAME.py --seeds 1
clbench check NAME.py
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Batch, Method, Preset, Task, Training, option
from clbench.kit import fit


class MyMethod(Method):
    """Fine-tuning that pulls the weights back to where the last task left them."""

    # Training has epochs, lr and the rest. Try another value with --set strength=1.
    class Options(Training):
        strength: float = option(0.1, "How hard the weights are pulled back.", ge=0)

    options: Options
    # Other defaults for some runs: their source, the protocol or None for both, the dataset.
    presets = (Preset("ours", None, "digits", lr=0.01, monitor="loss"),)

    def setup(self) -> None:
        # Only `state` and the network are saved. Use dicts, lists, tensors and JSON values.
        self.state["anchors"] = {}

    def learn(self, task: Task) -> None:
        weights, anchors = self.network.weights, self.state["anchors"]

        def loss(batch: Batch) -> dict[str, Tensor]:
            logits = self.network.forward(batch.x, batch.task_id)
            terms = {"labels": F.cross_entropy(logits, batch.y)}
            if anchors:
                drifts = [(weights[name] - anchors[name]).square().sum() for name in anchors]
                terms["drift"] = self.options.strength * torch.stack(drifts).sum()
            return terms  # the loss is their sum, and each becomes a curve

        # `fit` runs the epochs and keeps the best. It also takes parameters, forward and adjust.
        score = fit(self.network, task, self.options, loss=loss)
        self.state["anchors"] = {name: weight.detach().clone() for name, weight in weights.items()}
        self.record("learned", validation_accuracy=score.accuracy)  # an event in result.json

    def predict(self, x: Tensor, task_id: int) -> Tensor:
        # Logits over the classes of any task learned so far. This must change nothing.
        return self.network.forward(x, task_id)
