"""A method with its network: built from a run's description, saved, and loaded again."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from clbench import checkpoint, machine, registry
from clbench.api.method import Method
from clbench.api.network import Network
from clbench.data.benchmark import TaskPlan
from clbench.errors import UsageError
from clbench.settings import validate
from clbench.setups import BACKBONE, section
from clbench.spec import RunSpec
from clbench.store import RunFolder


class Model:
    """A method, with the class names and preprocessing of its tasks."""

    def __init__(
        self,
        method: type[Method],
        spec: RunSpec,
        shape: tuple[int, int, int],
        plans: Sequence[TaskPlan],
        device: torch.device,
    ) -> None:
        self._spec, self._plans = spec, plans
        kind = registry.backbone(spec.backbone).cls
        options = validate(kind.Options, section(spec.overrides, BACKBONE), spec.backbone)
        machine.seed_stream(spec.seed, "initial weights")
        network = Network(
            partial(kind(options, spec.backbone.partition("/")[2]).build, shape),
            shape,
            [len(plan.classes) for plan in plans],
            [plan.mean for plan in plans],
            [plan.std for plan in plans],
            backbone=spec.backbone,
            per_task_norm=options.norm == "per_task",
            bf16=spec.precision == "bf16",
        )
        has_norms = any(isinstance(layer, _BatchNorm) for layer in network.modules())
        self._needs_a_batch = has_norms and options.norm == "batch"
        own = validate(method.Options, section(spec.overrides), spec.method)
        self.method = method(own, network.to(device), spec.chosen_task)

    @property
    def class_names(self) -> list[tuple[str, ...]]:
        """For each learned task, the names of its classes in the order of its logits."""
        return [plan.class_names for plan in self._plans[: self._spec.tasks]]

    @torch.no_grad()
    def predict(self, images: Any, task_id: int) -> Tensor:
        """Logits for a uint8 tensor or array of (image, channel, height, width)."""
        network = self.method.network
        x = torch.as_tensor(images, device=network.device)
        if x.dtype != torch.uint8 or x.shape[1:] != network.shape:
            raise UsageError(
                f"give uint8 images of shape (N, {str(network.shape)[1:]},"
                f" not {x.dtype} of {tuple(x.shape)}."
            )
        if not 0 <= task_id < self._spec.tasks:
            raise UsageError(f"this model has learned tasks 0 to {self._spec.tasks - 1}.")
        if len(x) == 1 and self._needs_a_batch:
            raise UsageError(
                "this model normalises with each batch's statistics, so give it a batch of mixed"
                " classes. For single images, train with --set backbone.norm=per_task."
            )
        return self.method.predict(x, task_id)

    def classify(self, images: Any, task_id: int) -> list[str]:
        """The name of each image's class."""
        labels = self.predict(images, task_id).argmax(1).tolist()
        return [self.class_names[task_id][label] for label in labels]


def stored(model: Model) -> dict[str, Any]:
    """All that is saved of a model, and counted as its state."""
    method = model.method
    unsaved = [] if method.traits.stores_weights else [f"trunk.{n}" for n in method.network.layers]
    tensors = method.network.state_dict()
    return {
        "network": {name: tensor for name, tensor in tensors.items() if name not in unsaved},
        "state": method.state,
        "spec": model._spec.model_dump(),
        "shape": tuple(method.network.shape),
        "plans": [asdict(plan) for plan in model._plans],
    }


def restore(model: Model, saved: dict[str, Any]) -> None:
    network = model.method.network
    tensors = network.state_dict()
    tensors.update(saved["network"])  # `|` would drop the layer versions that batch norm reads
    network.load_state_dict(tensors)
    model.method.state = saved["state"]


def load_model(
    path: str | Path, method: str | Path | type[Method] | None = None, device: str = "cpu"
) -> Model:
    """Open what `--keep-model` kept, from the run's folder or the file itself.

    A method that is not installed must be named again, since a model file runs no code.
    """
    path = Path(path).expanduser()
    file = RunFolder(path).model if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"there is no model at {file}. Train with --keep-model.")
    target = torch.device(machine.choose_device(device))
    saved = checkpoint.load(file, target)
    spec = RunSpec.model_validate(saved["spec"])
    if not (method or registry.METHODS.named(spec.method)):
        raise UsageError(f"{spec.method} is not installed. Give its file or class as `method`.")
    found = registry.method(method or spec.method)
    with machine.reproducible(target):
        model = Model(
            found.cls, spec, saved["shape"], [TaskPlan(**p) for p in saved["plans"]], target
        )
    restore(model, saved)
    return model
