"""CODA-Prompt: an image's prefix is a sum of components, weighted by attention to its query."""

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Preset, Task, UsageError, option
from clbench_methods.in_transformer import LENGTH, InTransformer

BLOCKS = 5
CODE = "the authors' code"
SCHEDULE = (
    Preset(CODE, "paper", epochs=20, schedule="quarter_cosine"),
    Preset("ours", "paper", batch_size=16),  # 128 would give a small folder too few steps
    Preset(CODE, "paper", ("cifar100", "cub200", "imagenet_r"), batch_size=128),
)


class CodaPrompt(InTransformer):
    """Decomposed attention-based prompts: each task adds components to one weighted sum."""

    class Options(InTransformer.Options):
        components: int = option(100, "A block's components, shared out among the tasks.", ge=1)
        prompt_length: int = option(4, LENGTH, ge=1)

    options: Options
    presets = SCHEDULE
    least_blocks = BLOCKS
    citation = (
        "Smith et al., CODA-Prompt: COntinual Decomposed Attention-based Prompting for"
        " Rehearsal-Free Continual Learning, CVPR 2023"
    )

    def setup(self) -> None:
        super().setup()
        if self.options.components < self.task_count:
            raise UsageError(f"components must be at least {self.task_count}, one for each task.")
        # Each list has a tensor of (block, component, values) for each task.
        self.state |= {"prompts": [], "keys": [], "attention": []}

    def begin(self, task: Task) -> list[Tensor]:
        count, width = self.options.components // self.task_count, self.transformer.width
        sizes = {
            "prompts": 2 * self.options.prompt_length * width,
            "keys": width,
            "attention": width,
        }
        for name, size in sizes.items():
            drawn = self.zeros(BLOCKS, count, size).normal_()
            self.state[name].append(orthonormal(drawn, self.state[name]))
        return [self.state[name][-1] for name in sizes]

    def adapted(self, tokens: Tensor, task_id: int | None) -> tuple[Tensor, dict[str, Tensor]]:
        prompts, keys, attention = (
            torch.cat(self.state[name], 1) for name in ("prompts", "keys", "attention")
        )
        attended = self.query(tokens)[:, None, None] * attention
        weights = (F.normalize(attended, dim=-1) * F.normalize(keys, dim=-1)).sum(-1)
        prefixes = weights.transpose(0, 1) @ prompts
        by_block = dict(enumerate(prefixes.unflatten(-1, (2, -1, self.transformer.width))))
        return self.transformer.features(tokens, prefixes=by_block), {}


def orthonormal(drawn: Tensor, earlier: list[Tensor]) -> Tensor:
    """The drawn rows, at unit length and orthogonal to the earlier ones and to each other.

    Where there is no room for that many directions, they are only given unit length.
    """
    rows = torch.cat([*earlier, drawn], 1)
    if rows.shape[1] > rows.shape[2]:
        return F.normalize(drawn, dim=-1)
    directions: Tensor = torch.linalg.qr(rows.mT).Q.mT
    return directions[:, -drawn.shape[1] :].contiguous()
