"""DualPrompt: a general prefix for all tasks, and an expert prefix for each, found by its key."""

import torch
from torch import Tensor

from clbench import Preset, Task, option
from clbench_methods.in_transformer import LENGTH, PULL, InTransformer
from clbench_methods.l2p import PORT
from clbench_methods.simplecil import cosines

GENERAL_BLOCKS, EXPERT_BLOCKS = (0, 1), (2, 3, 4)


class DualPrompt(InTransformer):
    """Complementary prompts: one prefix that all tasks share, and one for each task."""

    class Options(InTransformer.Options):
        prompt_length: int = option(5, LENGTH, ge=1)
        general_length: int = option(5, "The tokens in the prompt that all tasks share.", ge=1)
        pull: float = option(1.0, PULL, ge=0)

    options: Options
    presets = (
        Preset(PORT, lr=0.03 * 24 / 256, clip=1.0),
        Preset(PORT, "paper", epochs=5, batch_size=24, schedule="constant"),
    )
    least_blocks = max(EXPERT_BLOCKS) + 1
    citation = (
        "Wang et al., DualPrompt: Complementary Prompting for Rehearsal-free Continual Learning,"
        " ECCV 2022"
    )

    def setup(self) -> None:
        super().setup()
        general = self.new_prefixes(len(GENERAL_BLOCKS), self.options.general_length)
        self.state |= {"general": general, "experts": [], "keys": []}

    def new_prefixes(self, blocks: int, length: int) -> Tensor:
        return self.zeros(blocks, 2, length, self.transformer.width).uniform_(-1, 1)

    def begin(self, task: Task) -> list[Tensor]:
        experts, keys = self.state["experts"], self.state["keys"]
        if experts:
            experts.append(experts[-1].clone())
        else:
            experts.append(self.new_prefixes(len(EXPERT_BLOCKS), self.options.prompt_length))
        keys.append(self.zeros(self.transformer.width).uniform_(-1, 1))
        return [self.state["general"], experts[-1], keys[-1]]

    def adapted(self, tokens: Tensor, task_id: int | None) -> tuple[Tensor, dict[str, Tensor]]:
        similarities = cosines(self.query(tokens), torch.stack(self.state["keys"]))
        if task_id is None:  # each image for itself, with no vote over the batch
            expert = torch.stack(self.state["experts"])[similarities.argmax(1)].transpose(0, 1)
            terms = {}
        else:
            expert = self.state["experts"][task_id]
            terms = {"pull": -self.options.pull * similarities[:, task_id].mean()}
        blocks, prefixes = GENERAL_BLOCKS + EXPERT_BLOCKS, [*self.state["general"], *expert]
        by_block = dict(zip(blocks, prefixes, strict=True))
        return self.transformer.features(tokens, prefixes=by_block), terms
