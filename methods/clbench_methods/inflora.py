"""InfLoRA: each task adds a low-rank update that ignores the inputs of the earlier tasks."""

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Preset, Task, option
from clbench.kit import shortest_prefix, spectrum
from clbench_methods.coda_prompt import CODE, SCHEDULE
from clbench_methods.in_transformer import InTransformer


class InfLora(InTransformer):
    """Interference-free low-rank adaptation of each block's keys and values."""

    class Options(InTransformer.Options):
        rank: int = option(10, "The rank of each task's update.", ge=1)
        first_energy: float = option(
            0.95, "ε: the share of the inputs that is protected. It rises towards 1.", gt=0, le=1
        )

    options: Options
    presets = (Preset(CODE, lr=5e-4), *SCHEDULE)
    citation = (
        "Liang and Li, InfLoRA: Interference-Free Low-Rank Adaptation for Continual Learning,"
        " CVPR 2024"
    )

    def setup(self) -> None:
        super().setup()
        width, depth = self.transformer.width, self.transformer.depth
        self.state["bases"] = [self.zeros(width, 0) for _ in range(depth)]  # M, for each block
        # B and A, for each task and with a first axis of blocks. An empty pair stands for none.
        self.state["ups"] = [self.zeros(depth, 2 * width, 0)]
        self.state["downs"] = [self.zeros(depth, 0, width)]

    def begin(self, task: Task) -> list[Tensor]:
        rank, downs = self.options.rank, []
        for basis, moments in zip(self.state["bases"], self.input_moments(task), strict=True):
            free = spectrum(basis, moments).directions[:, :rank]
            downs.append(F.pad(free, (0, rank - free.shape[1])).T / 3**0.5)
        self.state["downs"].append(torch.stack(downs))
        self.state["ups"].append(self.zeros(len(downs), 2 * self.transformer.width, rank))
        return [self.state["ups"][-1]]

    def learn(self, task: Task) -> None:
        super().learn(task)
        first, bases = self.options.first_energy, self.state["bases"]
        share = first + (1 - first) * task.index / self.task_count
        for block, moments in enumerate(self.input_moments(task)):
            found = spectrum(bases[block], moments)
            count = shortest_prefix(found.new, share * found.total - float(found.old.sum()))
            if task.index == 0:  # as in GPM's code, the first basis stops just short of the share
                count = max(count - 1, 1)
            bases[block] = torch.cat([bases[block], found.directions[:, :count]], 1)
        self.record("bases", columns=[basis.shape[1] for basis in bases])

    def adapted(self, tokens: Tensor, task_id: int | None) -> tuple[Tensor, dict[str, Tensor]]:
        return self.transformer.features(tokens, updates=self.updates()), {}

    def updates(self) -> dict[int, tuple[Tensor, Tensor]]:
        """Σ B·A over the tasks, as one product for each block."""
        ups, downs = torch.cat(self.state["ups"], 2), torch.cat(self.state["downs"], 1)
        return dict(enumerate(zip(ups, downs, strict=True)))

    @torch.no_grad()
    def input_moments(self, task: Task) -> Tensor:
        """For each block C, the sum of xxᵀ over the tokens that enter its attention in training."""
        transformer, updates = self.transformer, self.updates()
        moments = self.zeros(transformer.depth, transformer.width, transformer.width).double()

        def add(block: int, tokens: Tensor) -> None:
            rows = tokens.flatten(0, 1).double()
            moments[block].addmm_(rows.T, rows)

        with self.network.probing(dropout=True):
            for x, _ in task.train.training_batches(self.options.batch_size):
                transformer.features(transformer.tokens(x), updates=updates, observe=add)
        return moments
