"""The network that every method gets: preprocessing, one trunk and a head for each task."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from clbench.api.backbone import Trunk
from clbench.errors import UsageError

Layer = nn.Conv2d | nn.Linear


class Network(nn.Module):
    """Maps raw images, on a scale of 0 to 255, to one task's logits.

    It is in evaluation mode except inside `fitting` and `probing`.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        build: Callable[[], Trunk],
        shape: tuple[int, int, int],
        class_counts: Sequence[int],
        means: Sequence[Sequence[float]],
        stds: Sequence[Sequence[float]],
        *,
        backbone: str = "",
        per_task_norm: bool = False,
        bf16: bool = False,
    ) -> None:
        super().__init__()
        trunk, tasks = build(), len(class_counts)
        self.trunk, self.pretrained, self.shape = trunk.module, trunk.pretrained, shape
        self.backbone = backbone  # its registered name
        self._build, self._size, self._bf16 = build, trunk.size, bf16
        self._fitting: frozenset[int] = frozenset()
        self._probing = False
        for name, own, given in (("mean", trunk.mean, means), ("std", trunk.std, stds)):
            values = torch.tensor([own] * tasks if own else given)
            self.register_buffer(name, 255 * values[:, :, None, None])

        modules = dict(self.trunk.named_modules())
        self.layers = {
            f"{name}.weight".lstrip("."): layer
            for name, layer in modules.items()
            if isinstance(layer, Layer)
        }
        self._norms = {name: norm for name, norm in modules.items() if isinstance(norm, _BatchNorm)}
        self.statistics = nn.Module()
        for index, norm in enumerate(self._norms.values()):
            initial = _take_statistics(norm)
            if per_task_norm:
                self.statistics.register_buffer(str(index), initial.repeat(tasks, 1, 1))

        self.eval()
        width = self._feature_width()
        self.heads = nn.ModuleList(nn.Linear(width, count, bias=False) for count in class_counts)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def weights(self) -> dict[str, Tensor]:
        """The weights of the trunk's convolutions and linear layers, by parameter name."""
        return {name: layer.weight for name, layer in self.layers.items()}

    def other_parameters(self, *, norms: bool = True) -> list[Tensor]:
        """The rest of the trunk: biases, embeddings and, if `norms`, batch norm's parameters."""
        skipped = {*self.weights.values()}
        if not norms:
            skipped.update(p for norm in self._norms.values() for p in norm.parameters())
        return [p for p in self.trunk.parameters() if p not in skipped]

    def head(self, task_id: int) -> Tensor:
        """The weight of one task's head, a row for each class."""
        return self.heads[task_id].get_parameter("weight")

    def fresh_parameters(self) -> dict[str, Tensor]:
        """The parameters of a newly built trunk, by name."""
        parameters = self._build().module.named_parameters()
        return {name: parameter.detach().to(self.device) for name, parameter in parameters}

    def forward(
        self, x: Tensor, task_id: int, weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """The task's logits. `weights` stand in for the trunk's parameters of those names."""
        return F.linear(self.features(x, task_id, weights), self.head(task_id))

    def features(
        self, x: Tensor, task_id: int | Tensor, weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """The trunk's output. A batch that mixes tasks gives a `task_id` for each image."""
        x = x.to(self.mean.dtype)
        if self._size and x.shape[2:] != self._size:
            x = F.interpolate(x, self._size, mode="bilinear", antialias=True)
        x = (x - self.mean[task_id]) / self.std[task_id]
        x = x.contiguous(memory_format=torch.channels_last)
        replaced = {**(weights or {}), **self._running_statistics(task_id)}
        with torch.autocast("cuda" if x.is_cuda else "cpu", torch.bfloat16, enabled=self._bf16):
            features: Tensor = functional_call(self.trunk, replaced, x, tie_weights=False)
        return features.to(x.dtype)

    @contextmanager
    def fitting(self, task_ids: Iterable[int]) -> Iterator[None]:
        """Training mode, in which these tasks' running statistics are written, and no others."""
        with self._mode(training=True, fitting=frozenset(task_ids), probing=False):
            yield

    @contextmanager
    def probing(self, *, dropout: bool = False) -> Iterator[None]:
        """Passes that use their batch's statistics and write nothing."""
        with self._mode(training=dropout, fitting=frozenset(), probing=True):
            yield

    @contextmanager
    def _mode(self, training: bool, fitting: frozenset[int], probing: bool) -> Iterator[None]:
        before = self.training, self._fitting, self._probing
        self.training, self._fitting, self._probing = training, fitting, probing
        self.trunk.train(training)
        try:
            yield
        finally:
            self.training, self._fitting, self._probing = before
            self.trunk.train(self.training)

    def _running_statistics(self, task_id: int | Tensor) -> dict[str, Tensor]:
        """A norm layer that is given none normalises with its batch."""
        if self._probing or isinstance(task_id, Tensor):
            return {}
        if self.training and task_id not in self._fitting:
            return {}
        return {
            f"{name}.{kind}": statistics[task_id, row]
            for name, statistics in zip(self._norms, self.statistics.buffers(), strict=False)
            for row, kind in enumerate(("running_mean", "running_var"))
        }

    def _feature_width(self) -> int:
        try:
            with torch.no_grad():
                features = self.features(torch.zeros(2, *self.shape), 0)
        except (RuntimeError, AssertionError) as error:  # timm asserts its sizes
            raise UsageError(f"the backbone cannot take images of {self.shape}: {error}") from error
        if features.ndim != 2:
            raise UsageError(f"a trunk must give one row an image, not {tuple(features.shape)}.")
        return features.shape[1]


def _take_statistics(norm: _BatchNorm) -> Tensor:
    """Remove a layer's own running statistics, which tasks would share, and return them."""
    mean, variance = norm.running_mean, norm.running_var
    if mean is None or variance is None:
        mean, variance = torch.zeros(norm.num_features), torch.ones(norm.num_features)
    norm.running_mean = norm.running_var = norm.num_batches_tracked = None
    norm.track_running_stats = True
    return torch.stack([mean, variance])
