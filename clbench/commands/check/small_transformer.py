"""The contract's backbone for methods that need a pretrained one."""

from torch import nn

from clbench.api.backbone import Backbone, Outline, Shape, Trunk
from clbench.core.randomness import seeded


class SmallTransformer(Backbone):
    """A vision transformer of six blocks, whose random weights are the same for every seed."""

    def build(self, shape: Shape) -> Trunk:
        from timm.models.vision_transformer import VisionTransformer

        with seeded(0):
            model: nn.Module = VisionTransformer(
                shape[1:], 4, shape[0], 0, embed_dim=48, depth=6, num_heads=3, weight_init="jax"
            )
        return Trunk(model, pretrained=True)

    def outline(self, shape: Shape) -> Outline:
        return Outline(None, pretrained=True, has_batch_norm=False)  # without importing timm
