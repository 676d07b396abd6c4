"""What the methods share that train prompts or adapters inside a frozen vision transformer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Batch, Between, Method, Settings, Task, Training, option, overridable
from clbench.kit import Transformer, fit

LENGTH = "The tokens in one prompt."
PULL = "The weight of the loss that draws the chosen keys towards the query."
CLIP = "The gradient's largest norm."


class InTransformer(Method):
    """A linear head on adapted features. The cross-entropy covers only the task's own classes."""

    class Options(Training):
        clip: float | None = option(None, CLIP, gt=0)

    options: Options
    freezes_backbone = True
    scenarios: ClassVar[tuple[str, ...]] = ("domain", "class")
    search_space = {"lr": Between(1e-4, 3e-2, log=True)}  # noqa: RUF012
    least_blocks: ClassVar[int] = 1

    @classmethod
    def needs_images(cls, options: Settings) -> bool:
        return True

    def setup(self) -> None:
        self.transformer = Transformer(self.network, self.least_blocks)
        self.state["bias"] = self.zeros(self.network.outputs.width)

    @overridable
    def begin(self, task: Task) -> list[Tensor]:
        """Prepare for a task, and return the tensors of `state` that it trains."""
        raise NotImplementedError

    @overridable
    def adapted(self, tokens: Tensor, task_id: int | None) -> tuple[Tensor, dict[str, Tensor]]:
        """The features, and the method's own terms of the loss. Only training gives a task."""
        raise NotImplementedError

    def learn(self, task: Task) -> None:
        units, clip = self.network.outputs.of(task.index), self.options.clip

        def loss(batch: Batch) -> dict[str, Tensor]:
            features, terms = self.adapted(self.transformer.tokens(batch.x), task.index)
            logits = self.logits(features)[:, units]
            return {"cross-entropy": F.cross_entropy(logits, batch.y - units.start), **terms}

        def limit_gradient() -> None:
            if clip:
                torch.nn.utils.clip_grad_norm_(parameters, clip)

        with trained([*self.begin(task), self.state["bias"]]) as own:
            parameters = [*own, self.network.head(0)]
            fit(
                *(self.network, task, self.options),
                parameters=parameters,
                forward=self.predict,
                loss=loss,
                adjust=limit_gradient,
            )

    def predict(self, x: Tensor, task_id: Any) -> Tensor:
        features, _ = self.adapted(self.transformer.tokens(x), None)
        return self.logits(features)[:, : self.network.outputs.seen]

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features, self.network.head(0), self.state["bias"])

    @torch.no_grad()
    def query(self, tokens: Tensor) -> Tensor:
        """The features of the transformer as it was pretrained."""
        return self.transformer.features(tokens)[:, : self.transformer.width]

    def zeros(self, *shape: int) -> Tensor:
        return self.network.mean.new_zeros(shape)


@contextmanager
def trained(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """They take gradients only inside it, so that later tasks pass them none."""
    try:
        yield [tensor.requires_grad_() for tensor in tensors]
    finally:
        for tensor in tensors:
            tensor.requires_grad_(False)
