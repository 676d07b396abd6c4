"""The network that every method gets: preprocessing, one trunk and a head for each task."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from clbench.api.backbone import Trunk
from clbench.api.task import Split
from clbench.errors import UsageError

Layer = nn.Conv2d | nn.Linear
GATHERED_IMAGES = 1024  # enough for the mean and variance of a channel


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
        self._gathering: int | None = None
        # The tasks given to `fitting`, and those that ran on batch statistics, since the harness
        # last cleared these. It gathers their statistics anew.
        self.fitted_tasks: set[int] = set()
        self.probed_tasks: set[int] = set()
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
        self._first_statistics = [_take_statistics(norm) for norm in self._norms.values()]
        self.statistics = nn.Module()
        if per_task_norm:
            self.keep_statistics()

        self.eval()
        width = self._feature_width()
        self.heads = nn.ModuleList(nn.Linear(width, count, bias=False) for count in class_counts)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def has_statistics(self) -> bool:
        return any(True for _ in self.statistics.buffers())

    @property
    def depends_on_batch(self) -> bool:
        """Whether it evaluates with each batch's own statistics."""
        return bool(self._norms) and not self.has_statistics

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
        if isinstance(task_id, Tensor) and self.has_statistics and self._is_evaluating:
            return self._features_by_task(x, task_id, weights)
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
        fitted = frozenset(task_ids)
        self.fitted_tasks |= fitted
        with self._mode(training=True, fitting=fitted, probing=False):
            yield

    @contextmanager
    def probing(self, *, dropout: bool = False) -> Iterator[None]:
        """Passes that use their batch's statistics and write nothing."""
        with self._mode(training=dropout, fitting=frozenset(), probing=True):
            yield

    def keep_statistics(self) -> None:
        """From now on, evaluate each task with running statistics of its own."""
        for index, first in enumerate(self._first_statistics):
            by_task = first.to(self.device).repeat(len(self.mean), 1, 1)
            self.statistics.register_buffer(str(index), by_task)

    @torch.no_grad()
    def gather_statistics(
        self, forward: Callable[[Tensor, int], Tensor], train: Split, task_id: int
    ) -> None:
        """Set a task's statistics to those that `forward` meets on its training images.

        Those seen during training would not do: dropout inflates their variance, and the weights
        and masks have moved on since. This draws no random numbers.
        """
        if not self.has_statistics:
            return
        sample = Split(train.x[:GATHERED_IMAGES], train.y[:GATHERED_IMAGES])
        momenta = {norm: norm.momentum for norm in self._norms.values()}
        self._gathering = task_id
        try:
            with self._mode(training=False, fitting=frozenset(), probing=False):
                for count, (x, _) in enumerate(sample.evaluation_batches(), 1):
                    for norm in momenta:
                        norm.momentum = 1 / count  # which makes a plain mean over the batches
                    forward(x.clone(), task_id)
        finally:
            self._gathering = None
            for norm, momentum in momenta.items():
                norm.momentum = momentum

    @property
    def _is_evaluating(self) -> bool:
        return not (self.training or self._probing)

    def _features_by_task(
        self, x: Tensor, task_ids: Tensor, weights: Mapping[str, Tensor] | None
    ) -> Tensor:
        """Each image under its own task's statistics."""
        tasks = task_ids.expand(len(x))
        parts = [self.features(x[tasks == t], t, weights) for t in tasks.unique().tolist()]
        return torch.cat(parts)[tasks.argsort(stable=True).argsort()]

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
        if isinstance(task_id, Tensor):
            return {}
        if not (self._is_evaluating or task_id in self._fitting):
            self.probed_tasks.add(task_id)
            return {}
        if self._gathering is not None:
            for norm in self._norms.values():
                norm.train(task_id == self._gathering)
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
