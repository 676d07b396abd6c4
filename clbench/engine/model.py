"""A method with its network: built from a run's description, saved, and loaded again."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clbench import kernels
from clbench.api.backbone import Backbone, Shape, Trunk
from clbench.api.method import Method
from clbench.api.network import Network
from clbench.api.task import Split
from clbench.core.errors import UsageError, blaming, log
from clbench.core.identity import RunSpec
from clbench.core.randomness import seed_stream, seeded
from clbench.core.settings import validate
from clbench.data.benchmark import TaskPlan
from clbench.data.conversion import Conversion, Picture
from clbench.engine import machine
from clbench.engine.scoring import logits_of
from clbench.planning import registry
from clbench.planning.devices import choose_device
from clbench.planning.setups import BACKBONE, instance, section
from clbench.storage import checkpoint
from clbench.storage.runs import RunFolder

_NEEDS_STATISTICS = (
    "normalises with each batch's own statistics, so give it large batches of mixed classes. To"
    " make it independent of the batch, move its file away and repeat its run with --keep-model."
)
_ROUNDING = {"fp32": 0.01, "bf16": 0.2}  # far more than another device moves the logits by


class Model:
    """A method, with the class names and preprocessing of its tasks."""

    def __init__(
        self,
        method: type[Method],
        backbone: Backbone,
        spec: RunSpec,
        shape: Shape,
        plans: Sequence[TaskPlan],
        device: torch.device,
    ) -> None:
        self._spec, self._plans = spec, plans
        self._conversion: Conversion | None = None
        seed_stream(spec.seed, "initial weights")
        self.shape = shape
        network_of = partial(
            Network,
            class_counts=[len(plan.classes) for plan in plans],
            means=[plan.mean for plan in plans],
            stds=[plan.std for plan in plans],
            backbone=spec.backbone,
            scenario=spec.scenario,
            shared_head=backbone.options.shared_head,
            future_classes=backbone.options.future_classes,
            per_task_norm=backbone.options.norm == "per_task",
            bf16=spec.precision == "bf16",
            frozen=backbone.options.frozen or method.freezes_backbone,
        )
        with kernels.unused():
            network = network_of(partial(backbone.build, shape), shape)
        own = validate(method.Options, section(spec.overrides), spec.method)
        self.encoder: Network | None = None  # makes the features, if the method gets only those
        if network.frozen and not method.needs_images(own):
            self.encoder = network.to(device)
            no_trunk = Trunk(nn.Identity(), pretrained=network.pretrained)
            network = network_of(lambda: no_trunk, (network.width,))
        self.method = method(own, network.to(device), spec.chosen_task)

    @property
    def class_names(self) -> list[tuple[str, ...]]:
        """For each learned task, the names of its classes in the order of its logits."""
        return [plan.class_names for plan in self._plans[: self._spec.tasks]]

    @torch.no_grad()
    def predict(self, images: Any, task_id: int | None = None) -> Tensor:
        """Logits for paths or PIL images, or for uint8 values of (image, channel, height, width).

        Only a model of the task scenario takes a `task_id`.
        """
        network = self.method.network
        x = torch.as_tensor(self._as_pixels(images), device=network.device)
        if x.dtype != torch.uint8 or x.shape[1:] != self.shape:
            raise UsageError(
                f"give uint8 images of shape (N, {str(self.shape)[1:]},"
                f" not {x.dtype} of {tuple(x.shape)}."
            )
        if not network.knows_task and task_id is not None:
            raise UsageError(f"a model of the {self._spec.scenario} scenario takes no task_id.")
        if network.knows_task and (task_id is None or not 0 <= task_id < self._spec.tasks):
            raise UsageError(
                f"give a task_id: this model has learned tasks 0 to {self._spec.tasks - 1}."
            )
        if len(x) == 1 and network.depends_on_batch:
            raise UsageError(f"this model {_NEEDS_STATISTICS}")
        batches = (part.clone() for part, _ in Split(x, x).evaluation_batches())
        if encoder := self.encoder:
            batches = (encoder.features(part, task_id) for part in batches)
        return torch.cat([logits_of(self.method, part, task_id) for part in batches])

    def classify(self, images: Any, task_id: int | None = None) -> list[str]:
        """The name of each image's class. In the domain scenario, of all that share its label."""
        labels = self.predict(images, task_id).argmax(1).tolist()
        if task_id is not None:
            names = list(self.class_names[task_id])
        elif self._spec.scenario == "class":
            names = [name for task in self.class_names for name in task]
        else:
            names = [" or ".join(dict.fromkeys(n)) for n in zip(*self.class_names, strict=True)]
        return [names[label] for label in labels]

    def _as_pixels(self, images: Any) -> Any:
        pictures = [images] if isinstance(images, Picture) else images
        is_of_numbers = isinstance(images, np.ndarray) and images.dtype.kind not in "OU"
        if is_of_numbers or isinstance(images, Tensor):
            return images
        if not (pictures := list(pictures)):
            raise UsageError("give at least one image.")
        if not all(isinstance(picture, Picture) for picture in pictures):
            return images
        if self._conversion is None:
            raise UsageError(
                f"this model does not know how {self._spec.dataset} prepared its images, so give"
                " their pixels as a uint8 array."
            )
        pixels = np.stack([self._conversion(each, self.shape) for each in pictures])
        return pixels.transpose(0, 3, 1, 2)


def configured(found: registry.Found[Backbone], spec: RunSpec) -> Backbone:
    options = validate(found.cls.Options, section(spec.overrides, BACKBONE), spec.backbone)
    return instance(found, options)


def learned(model: Model) -> dict[str, Any]:
    """All that training changes, which is counted as the method's state."""
    method = model.method
    unsaved = [] if method.traits.stores_weights else [f"trunk.{n}" for n in method.network.layers]
    tensors = method.network.state_dict()
    if method.network.frozen:
        unsaved = [name for name in tensors if name.startswith("trunk.")]
    carried = method.network.optimizer_state
    return ({"optimizer": carried} if carried else {}) | {
        "network": {name: tensor for name, tensor in tensors.items() if name not in unsaved},
        "state": method.state,
    }


def stored(model: Model) -> dict[str, Any]:
    """All that is saved of a model."""
    return learned(model) | {
        "spec": model._spec.model_dump(),
        "shape": tuple(model.shape),
        "plans": [asdict(plan) for plan in model._plans],
    }


def save_model(model: Model, path: Path, conversion: Conversion | None) -> None:
    extras = {
        "sample_logits": _sample_logits(model),
        "conversion": conversion and asdict(conversion),
    }
    checkpoint.save(path, stored(model) | extras)


def _sample_logits(model: Model) -> Tensor:
    """On fixed noise. They show whether the code that loads a model predicts as it did."""
    with seeded(0):
        noise = torch.randint(256, (2, *model.shape), dtype=torch.uint8)
        task_ids = range(model._spec.tasks) if model.method.network.knows_task else [None]
        return torch.cat([model.predict(noise, task_id) for task_id in task_ids], 1)


def restore(model: Model, saved: dict[str, Any]) -> None:
    network = model.method.network
    if network.depends_on_batch and "statistics.0" in saved["network"]:
        network.statistics.store(len(network.mean), network.device)
    tensors = network.state_dict()
    tensors.update(saved["network"])  # `|` would drop the layer versions that batch norm reads
    network.load_state_dict(tensors)
    network.optimizer_state = saved.get("optimizer", {})
    model.method.state = saved["state"]


def load_model(
    path: str | Path,
    method: str | Path | type[Method] | None = None,
    device: str = "cpu",
    backbone: str | Path | type[Backbone] | None = None,
) -> Model:
    """Open what `--keep-model` kept, from the run's folder or the file itself.

    A method or backbone that is not installed must be named again, since a model file runs no code.
    """
    path = Path(path).expanduser()
    file = RunFolder(path).model if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"there is no model at {file}. Train with --keep-model.")
    target = torch.device(choose_device(device))
    saved = checkpoint.load(file, target)
    spec = RunSpec.model_validate(saved["spec"])
    if not (method or registry.METHODS.named(spec.method)):
        raise UsageError(f"{spec.method} is not installed. Give its file or class as `method`.")
    if not (backbone or registry.BACKBONES.named(spec.backbone.partition("/")[0])):
        raise UsageError(f"{spec.backbone} is not installed. Give its file or class as `backbone`.")
    own_code = spec.source_hash is not None
    found = registry.method(method or (spec.method if own_code else registry.built_in(spec.method)))
    plans = [TaskPlan(**plan) for plan in saved["plans"]]
    with machine.reproducible(target), blaming(f"{found.origin} cannot load {file}"):
        network = configured(registry.backbone(backbone or spec.backbone), spec)
        model = Model(found.cls, network, spec, saved["shape"], plans, target)
        model._conversion = saved.get("conversion") and Conversion(**saved["conversion"])
        may_be_namesake = own_code and not (method or found.code)
        if may_be_namesake and not model.method.state.keys() <= saved["state"].keys():
            raise UsageError(f"another {spec.method} trained it. Give that file as `method`.")
        restore(model, saved)
        model.method.network.outputs.tasks_seen = spec.tasks
        if (then := saved.get("sample_logits")) is not None:
            gap = (_sample_logits(model) - then).norm()
            if gap > _ROUNDING[spec.precision] * then.norm():
                raise UsageError("its logits differ from those of the code that trained the model.")
    if model.method.network.depends_on_batch:
        log.warning("%s %s", file, _NEEDS_STATISTICS)
    return model
