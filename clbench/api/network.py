"""The network that every method gets: preprocessing, one trunk and the scenario's heads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from clbench.api.backbone import Trunk
from clbench.api.outputs import Outputs
from clbench.api.resizing import resized
from clbench.api.statistics import Statistics
from clbench.api.task import Split
from clbench.core.errors import UsageError

Layer = nn.Conv2d | nn.Linear
GATHERED_IMAGES = 1024  # enough for the mean and variance of a channel
SHARED_HEAD = "shared_head.weight"


class Network(nn.Module):
    """Maps raw images, on a scale of 0 to 255, to one task's logits.

    A task's id makes three choices: the input's normalisation, the norm layers' statistics and
    the head. `normalised`, `trunk_features` and `head` each make one of them. Outside the task
    scenario there is only one of each, and the id is ignored.

    It is in evaluation mode except inside `fitting` and `probing`. A frozen trunk always is, and
    keeps its own statistics. With a `shape` of one number, the inputs are already features.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        build: Callable[[], Trunk],
        shape: tuple[int, ...],
        class_counts: Sequence[int],
        means: Sequence[Sequence[float]],
        stds: Sequence[Sequence[float]],
        *,
        backbone: str = "",
        scenario: str = "task",
        shared_head: bool = False,
        future_classes: bool = False,
        per_task_norm: bool = False,
        bf16: bool = False,
        frozen: bool = False,
    ) -> None:
        super().__init__()
        self.outputs = Outputs(tuple(class_counts), scenario, shared_head, future_classes)
        self.knows_task = scenario == "task"
        trunk, tasks = build(), len(class_counts) if self.knows_task else 1
        self.head_bias, self._initialise_head = trunk.head_bias, trunk.initialise_head
        self.trunk, self.pretrained, self.shape = trunk.module, trunk.pretrained, shape
        self.backbone = backbone  # its registered name
        self._build, self._input, self.bf16, self.frozen = build, trunk, bf16, frozen
        self._fitting: frozenset[int] = frozenset()
        self._probing = False
        self._gathering: tuple[int, int] | None = None  # a task, and its batches so far
        # The tasks given to `fitting`, and those that ran on batch statistics, since the harness
        # last cleared these. It gathers their statistics anew.
        self.fitted_tasks: set[int] = set()
        self.probed_tasks: set[int] = set()
        # Outside the task scenario, the last training batches, replayed images included.
        self.recent_inputs: deque[Tensor] = deque(maxlen=64)
        self.optimizer_state: dict[str, dict[str, Tensor]] = {}  # by parameter, if it is carried
        for name, own, given in (("mean", trunk.mean, means), ("std", trunk.std, stds)):
            values = torch.tensor([own] * tasks if own else given[:tasks])
            self.register_buffer(name, 255 * values[:, :, None, None])

        if frozen:
            _freeze(self.trunk)
        trained = nn.Identity() if frozen else self.trunk
        self.layers = {
            f"{name}.weight".lstrip("."): layer
            for name, layer in trained.named_modules()
            if isinstance(layer, Layer)
        }
        self.statistics = Statistics(trained)
        if per_task_norm:
            self.statistics.store(tasks, self.device)

        self.eval()
        self.width = self._feature_width()
        counts = [self.outputs.width] if self.outputs.has_one_head else class_counts
        heads = [self._new_head(self.width, count) for count in counts]
        self.heads = nn.ModuleList(heads)
        if self.outputs.has_one_head:  # all tasks use it, so methods must guard it as any layer
            self.layers[SHARED_HEAD] = heads[0]

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def depends_on_batch(self) -> bool:
        """Whether it evaluates with each batch's own statistics."""
        return bool(self.statistics.layers) and not self.statistics.are_stored

    @property
    def weights(self) -> dict[str, Tensor]:
        """Those of the trunk's convolutions and linear layers, and of a shared head, by name."""
        return {name: layer.weight for name, layer in self.layers.items()}

    def other_parameters(self, *, norms: bool = True) -> list[Tensor]:
        """The rest of the trunk: biases, embeddings and, if `norms`, batch norm's parameters."""
        if self.frozen:
            return []
        skipped = {*self.weights.values()}
        if not norms:
            skipped.update(p for n in self.statistics.layers.values() for p in n.parameters())
        return [p for p in self.trunk.parameters() if p not in skipped]

    def head(self, task_id: int) -> Tensor:
        """The weight of one task's head, a row for each class."""
        return self.heads[0 if self.outputs.has_one_head else task_id].get_parameter("weight")

    def row(self, task_id: int | None) -> int:
        """Where a task's normalisation and statistics are kept."""
        if not self.knows_task:
            return 0
        if task_id is None:
            raise UsageError("in the task scenario, the network needs a task's id.")
        return task_id

    def fresh_parameters(self) -> dict[str, Tensor]:
        """The parameters of a newly built trunk, by name."""
        parameters = self._build().module.named_parameters()
        return {name: parameter.detach().to(self.device) for name, parameter in parameters}

    def reinitialise(self) -> None:
        """Forget all that was learned: the trunk and the heads are as if newly built."""
        if not self.frozen:
            self.trunk.load_state_dict(self.fresh_parameters(), strict=False)
        for head in self.heads:
            count, width = head.get_parameter("weight").shape
            head.load_state_dict(self._new_head(width, count).state_dict())

    def forward(
        self, x: Tensor, task_id: int | None, weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """The logits that the task trains. `weights` stand in for the parameters of those names."""
        if self.outputs.has_one_head:
            return self.outputs.in_softmax(self.all_logits(x, task_id, weights))
        logits: Tensor = self.heads[self.row(task_id)](self.features(x, task_id, weights))
        return logits

    def all_logits(
        self, x: Tensor, task_id: int | Tensor | None, weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """Every unit of every head, side by side. `outputs` says what each means."""
        features = self.features(x, task_id, weights)
        if weights and SHARED_HEAD in weights:
            return F.linear(features, weights[SHARED_HEAD])
        if len(self.heads) > 1:
            return F.linear(features, torch.cat([*self.heads.parameters()]))
        logits: Tensor = self.heads[0](features)
        return logits

    def features(
        self, x: Tensor, task_id: int | Tensor | None, weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """The trunk's output. A batch that mixes tasks gives a `task_id` for each image."""
        if len(self.shape) == 1:
            return x
        if task_id is None or not self.knows_task:
            task_id = self.row(None)
            if self._uses_batch_statistics and torch.is_grad_enabled():
                self.recent_inputs.append(x.detach())
        x = self.normalised(x, task_id)
        if not isinstance(task_id, Tensor):
            return self.trunk_features(x, task_id, weights)
        if self._uses_batch_statistics or not self.statistics.are_stored:
            return self.trunk_features(x, None, weights)
        ids = task_id.expand(len(x))
        parts = [self.trunk_features(x[ids == t], t, weights) for t in ids.unique().tolist()]
        return torch.cat(parts)[ids.argsort(stable=True).argsort()]

    def normalised(self, x: Tensor, task_id: int | Tensor) -> Tensor:
        """Images at the trunk's size, under a task's mean and deviation."""
        x = resized(x.to(self.mean.dtype), self._input, training=self.training)
        if not self.knows_task:
            return (x - self.mean) / self.std
        return (x - self.mean[task_id]) / self.std[task_id]

    def trunk_features(
        self, x: Tensor, statistics: int | None, weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """The output for normalised images, under a task's statistics or, with None, the batch's.

        While the network trains, only the tasks given to `fitting` use their own.
        """
        replaced = {name: value for name, value in (weights or {}).items() if name != SHARED_HEAD}
        if statistics is not None:
            statistics = self.row(statistics)
            if self._uses_batch_statistics and statistics not in self._fitting:
                self.probed_tasks.add(statistics)
            else:
                replaced |= self.statistics.of(statistics)
        x = x.contiguous(memory_format=torch.channels_last)
        with ExitStack() as modes:
            if self._gathering and self._gathering[0] == statistics:
                modes.enter_context(self.statistics.averaging(self._gathering[1]))
            if self.bf16:
                modes.enter_context(torch.autocast("cuda" if x.is_cuda else "cpu", torch.bfloat16))
            if replaced:
                features: Tensor = functional_call(self.trunk, replaced, x, tie_weights=False)
            else:
                features = self.trunk(x)
        features = features.to(x.dtype)
        return F.pad(features, (0, 1), value=1) if self.head_bias else features

    @contextmanager
    def fitting(self, task_ids: Iterable[int]) -> Iterator[None]:
        """Training mode, in which these tasks' running statistics are written, and no others."""
        fitted = frozenset(map(self.row, task_ids))
        self.fitted_tasks |= fitted
        with self._mode(training=True, fitting=fitted, probing=False):
            yield

    @contextmanager
    def probing(self, *, dropout: bool = False) -> Iterator[None]:
        """Passes that use their batch's statistics and write nothing."""
        with self._mode(training=dropout, fitting=frozenset(), probing=True):
            yield

    @torch.no_grad()
    def gather_statistics(
        self, forward: Callable[[Tensor, Any], Tensor], train: Split, task_id: int
    ) -> None:
        """Set a task's statistics to those that `forward` meets on its training images.

        Those seen during training would not do: dropout inflates their variance, and the weights
        and masks have moved on since. This draws no random numbers.

        Outside the task scenario one set serves all tasks. It comes from the last images that were
        trained on, since a method may see no more of the earlier tasks than it replays.
        """
        if not self.statistics.are_stored:
            return
        images = train.x[:GATHERED_IMAGES]
        if self.recent_inputs:
            images = torch.cat([*self.recent_inputs])[-GATHERED_IMAGES:]
        sample = Split(images, images.new_empty(len(images)))
        with self._mode(training=False, fitting=frozenset(), probing=False):
            try:
                for count, (x, _) in enumerate(sample.evaluation_batches(), 1):
                    self._gathering = self.row(task_id), count
                    forward(x.clone(), task_id)
            finally:
                self._gathering = None

    @property
    def _uses_batch_statistics(self) -> bool:
        return self.training or self._probing

    @contextmanager
    def _mode(self, training: bool, fitting: frozenset[int], probing: bool) -> Iterator[None]:
        before = self.training, self._fitting, self._probing
        self.training, self._fitting, self._probing = training, fitting, probing
        self.trunk.train(training and not self.frozen)
        try:
            yield
        finally:
            self.training, self._fitting, self._probing = before
            self.trunk.train(self.training and not self.frozen)

    def _new_head(self, width: int, count: int) -> nn.Linear:
        head = nn.Linear(width, count, bias=False)
        if self._initialise_head:
            self._initialise_head(head.weight.detach().zero_()[:, : width - self.head_bias])
        return head

    def _feature_width(self) -> int:
        try:
            with torch.no_grad():
                features = self.features(torch.zeros(2, *self.shape), 0)
        except (RuntimeError, AssertionError) as error:  # timm asserts its sizes
            raise UsageError(f"the backbone cannot take images of {self.shape}: {error}") from error
        if features.ndim != 2:
            raise UsageError(f"a trunk must give one row an image, not {tuple(features.shape)}.")
        return features.shape[1]


def _freeze(trunk: nn.Module) -> None:
    if any(isinstance(m, _BatchNorm) and m.running_mean is None for m in trunk.modules()):
        raise UsageError(
            "a trunk whose batch norm has no running statistics cannot be frozen, since an image's"
            " features would depend on its batch. A pretrained timm model would do."
        )
    trunk.requires_grad_(False)
