"""L2P: each image takes the prompts whose keys are nearest to its query, from one shared pool."""

from torch import Tensor

from clbench import Preset, Task, UsageError, option
from clbench_methods.in_transformer import LENGTH, PULL, InTransformer
from clbench_methods.simplecil import cosines

PORT = "Lee's PyTorch port"


class L2p(InTransformer):
    """Learning to prompt: a pool of input prompts, chosen by key for each image."""

    class Options(InTransformer.Options):
        pool_size: int = option(10, "The prompts in the pool.", ge=1)
        chosen_prompts: int = option(5, "The prompts that each image takes.", ge=1)
        prompt_length: int = option(5, LENGTH, ge=1)
        pull: float = option(0.1, PULL, ge=0)

    options: Options
    presets = (
        Preset(PORT, lr=0.03 * 16 / 256, clip=1.0),
        Preset(PORT, "paper", epochs=5, batch_size=16, schedule="constant"),
    )
    citation = "Wang et al., Learning to Prompt for Continual Learning, CVPR 2022"

    def setup(self) -> None:
        super().setup()
        size, width = self.options.pool_size, self.transformer.width
        if self.options.chosen_prompts > size:
            raise UsageError(f"chosen_prompts cannot exceed pool_size, which is {size}.")
        self.state["keys"] = self.zeros(size, width).uniform_(-1, 1)
        self.state["prompts"] = self.zeros(size, self.options.prompt_length, width).uniform_(-1, 1)

    def begin(self, task: Task) -> list[Tensor]:
        return [self.state["keys"], self.state["prompts"]]

    def adapted(self, tokens: Tensor, task_id: int | None) -> tuple[Tensor, dict[str, Tensor]]:
        """The authors' code gives a batch its majority's prompts, which tells a test its task."""
        similarities = cosines(self.query(tokens), self.state["keys"])
        nearness, chosen = similarities.topk(self.options.chosen_prompts)
        prompts = self.state["prompts"][chosen].flatten(1, 2)
        features = self.transformer.features(tokens, prompts=prompts)
        return features, {"pull": -self.options.pull * nearness.sum(1).mean()}
