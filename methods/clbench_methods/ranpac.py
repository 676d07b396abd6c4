"""RanPAC: a ridge classifier on random projections, with its penalty chosen on each task."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Settings, Task, Training, option
from clbench.kit import Transformer, fit
from clbench_methods.in_transformer import trained
from clbench_methods.on_features import OnFeatures, one_hot
from clbench_methods.ridge import PROJECTIONS, Ridge
from clbench_methods.simplecil import cosines

RIDGES = [10.0**power for power in range(-8, 9)]
FITTED_SHARE = 0.8  # of a task. The rest chooses λ
ADAPTER_SCALE, ADAPTER_DROPOUT = 0.1, 0.1


class RanPac(OnFeatures):
    """Ridge regression on randomly projected frozen features, optionally adapted to task 0."""

    class Options(Settings):
        projections: int = option(10_000, PROJECTIONS, ge=0)
        adapter: bool = option(False, "Train an adapter in each block on the first task.")
        adapter_width: int = option(64, "The adapter's hidden width.", ge=1)
        adapter_epochs: int = option(20, "The epochs that train the adapter.", ge=1)
        adapter_batch: int = option(48, "The batch size that trains the adapter.", ge=2)
        adapter_lr: float = option(0.01, "The adapter's first learning rate.", gt=0)

    options: Options
    search_space = {"projections": [0, 1250, 2500, 5000, 10_000, 15_000]}  # noqa: RUF012
    citation = (
        "McDonnell et al., RanPAC: Random Projections and Pre-trained Models for Continual"
        " Learning, NeurIPS 2023"
    )

    @classmethod
    def needs_images(cls, options: Options) -> bool:
        return options.adapter

    def setup(self) -> None:
        self.state["ridge"], self.state["projection"] = {}, None
        if self.options.projections:
            shape = self.network.width, self.options.projections
            self.state["projection"] = self.network.mean.new_empty(shape).normal_()
        if self.options.adapter:
            self.state["adapter"] = self.new_adapter()

    def learn(self, task: Task) -> None:
        if self.options.adapter and task.index == 0:
            self.adapt(task)
        super().learn(task)

    def update(self, z: Tensor, y: Tensor) -> None:
        ridge, classifier = self.best_ridge(z, y), self.classifier(self.state["ridge"])
        classifier.add(z, y)
        (self.state["weights"],) = classifier.weights([ridge])
        self.record("ridge", value=ridge)

    def best_ridge(self, z: Tensor, y: Tensor) -> float:
        """The λ whose fit to most of this task alone has the least squared error on the rest."""
        count = max(1, int(FITTED_SHARE * len(z)))
        fitted, rest = torch.randperm(len(z), device=z.device).tensor_split([count])
        trial = self.classifier({})
        trial.add(z[fitted], y[fitted])
        h, wanted = trial.hidden(z[rest]), one_hot(y[rest], trial.units)
        errors = [float((h @ weights - wanted).square().sum()) for weights in trial.weights(RIDGES)]
        return RIDGES[errors.index(min(errors))]

    def classifier(self, state: dict[str, Tensor]) -> Ridge:
        return Ridge(state, self.state["projection"], self.network.outputs.width)

    def scores(self, z: Tensor) -> Tensor:
        weights: Tensor = self.state["weights"]
        return self.classifier({}).hidden(z) @ weights

    def features(self, x: Tensor, task_id: int | None) -> Tensor:
        if not self.options.adapter:
            return super().features(x, task_id)
        transformer = Transformer(self.network)
        beside_mlp = partial(adapter_output, self.state["adapter"], self.network.training)
        return transformer.features(transformer.tokens(x, task_id), beside_mlp=beside_mlp)

    def new_adapter(self) -> dict[str, Tensor]:
        transformer, zeros = Transformer(self.network), self.network.mean.new_zeros
        depth, width, hidden = transformer.depth, transformer.width, self.options.adapter_width
        return {
            "down": zeros(depth, hidden, width).uniform_(-(width**-0.5), width**-0.5),
            "down_bias": zeros(depth, hidden),
            "up": zeros(depth, width, hidden),
            "up_bias": zeros(depth, width),
        }

    def adapt(self, task: Task) -> None:
        """Train the adapter under a cosine head, which is then dropped."""
        options, width, zeros = self.options, self.network.width, self.network.mean.new_zeros
        head = zeros(len(task.classes), width).uniform_(-(width**-0.5), width**-0.5)
        temperature = zeros(()) + 1
        training = Training(
            optimizer="sgd",
            lr=options.adapter_lr,
            momentum=0.9,
            weight_decay=5e-4,
            epochs=options.adapter_epochs,
            batch_size=options.adapter_batch,
            keep="last",
        )

        def logits(x: Tensor, task_id: int) -> Tensor:
            return temperature * cosines(self.features(x, task_id), head)

        with trained([*self.state["adapter"].values(), head, temperature]) as parameters:
            fit(
                self.network, task, training, parameters=parameters, forward=logits, label="adapter"
            )


def adapter_output(adapter: dict[str, Tensor], is_training: bool, block: int, x: Tensor) -> Tensor:
    hidden = F.linear(x, adapter["down"][block], adapter["down_bias"][block]).relu()
    hidden = F.dropout(hidden, ADAPTER_DROPOUT, is_training)
    return ADAPTER_SCALE * F.linear(hidden, adapter["up"][block], adapter["up_bias"][block])
