"""Passes through a frozen vision transformer, with prompts or adapters added on the way."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clbench.api.backbone import USUAL_PRETRAINED
from clbench.api.network import Network
from clbench.core.errors import UsageError


class Transformer:
    """The network's trunk, which must be a timm VisionTransformer of at least `blocks` blocks.

    It stores and changes nothing. With nothing added, `features(tokens(x))` is the trunk's output.
    """

    def __init__(self, network: Network, blocks: int = 1) -> None:
        if problem := _problem(network.trunk, blocks):
            raise UsageError(
                f"this method works inside a vision transformer, and the backbone {problem}."
                f" One that would do is --backbone {USUAL_PRETRAINED}."
            )
        trunk: Any = network.trunk
        self._network, self._trunk = network, trunk
        self.width: int = trunk.embed_dim
        self.depth = len(trunk.blocks)

    def tokens(self, x: Tensor, task_id: int | None = None) -> Tensor:
        """The embedding of raw images, as (image, token, width), with the class token first.

        In training this may crop at random, so passes that belong together share one result.
        """
        x = self._network.normalised(x, self._network.row(task_id))
        x = x.contiguous(memory_format=torch.channels_last)
        with self._precision():
            tokens: Tensor = self._trunk._pos_embed(self._trunk.patch_embed(x))
        return tokens

    def features(
        self,
        tokens: Tensor,
        *,
        prompts: Tensor | None = None,
        prefixes: Mapping[int, Tensor] | None = None,
        updates: Mapping[int, tuple[Tensor, Tensor]] | None = None,
        beside_mlp: Callable[[int, Tensor], Tensor] | None = None,
        observe: Callable[[int, Tensor], object] | None = None,
    ) -> Tensor:
        """The class token after the final norm, a row for each image. Blocks count from 0.

        prompts: (image, token, width). They follow the class token, with its position embedding,
            and the mean of their outputs is returned in place of its own.
        prefixes: by block, (image, 2, token, width) to put before its projected keys and values.
            A prefix for all images may leave out the first axis.
        updates: by block, B of (2 · width, rank) and A of (rank, width). The key weight, with the
            value weight below it, gains B·A.
        beside_mlp: from a block's number and its tokens before the MLP's norm, a term to add to
            the MLP's output. In the last block it gets only the tokens that are read.
        observe: is called with each block's number and the tokens that enter its attention.
        """
        trunk, read = self._trunk, slice(0, 1)
        if prompts is not None:
            if trunk.pos_embed is not None and not trunk.no_embed_class:
                prompts = prompts + trunk.pos_embed[:, :1]
            tokens = torch.cat([tokens[:, :1], prompts, tokens[:, 1:]], 1)
            read = slice(1, 1 + prompts.shape[1])
        with self._precision():
            x = trunk.norm_pre(tokens)
            for index, block in enumerate(trunk.blocks):
                needed = read if index == self.depth - 1 else slice(None)
                entering = block.norm1(x)
                if observe:
                    observe(index, entering)
                prefix, update = (prefixes or {}).get(index), (updates or {}).get(index)
                x = x[:, needed] + block.ls1(_attend(block.attn, entering, needed, prefix, update))
                change = block.ls2(block.mlp(block.norm2(x)))
                x = x + change + beside_mlp(index, x) if beside_mlp else x + change
            features: Tensor = trunk.fc_norm(trunk.norm(x).mean(1))
        features = features.to(self._network.mean.dtype)
        return F.pad(features, (0, 1), value=1) if self._network.head_bias else features

    def _precision(self) -> AbstractContextManager[Any]:
        if not self._network.bf16:
            return nullcontext()
        return torch.autocast("cuda" if self._network.mean.is_cuda else "cpu", torch.bfloat16)


def _attend(
    attention: Any,
    x: Tensor,
    needed: slice,
    prefix: Tensor | None,
    update: tuple[Tensor, Tensor] | None,
) -> Tensor:
    """Self-attention's output at the needed tokens."""
    queries, keys, values = attention.qkv(x).chunk(3, -1)
    if update is not None:
        up, down = update
        key_change, value_change = F.linear(F.linear(x, down), up).chunk(2, -1)
        keys, values = keys + key_change, values + value_change
    if prefix is not None:
        first_keys, first_values = prefix.to(keys.dtype).expand(len(x), -1, -1, -1).unbind(1)
        keys, values = torch.cat([first_keys, keys], 1), torch.cat([first_values, values], 1)
    queries, keys, values = (
        part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for part in (queries[:, needed], keys, values)
    )
    mixed = F.scaled_dot_product_attention(queries, keys, values)
    output: Tensor = attention.proj(mixed.transpose(1, 2).flatten(2))
    return output


def _problem(trunk: nn.Module, blocks: int) -> str | None:
    """Why `Transformer` would not compute what this trunk does."""
    from timm.models import vision_transformer

    timm: Any = vision_transformer  # it does not export its attention in every version
    if type(trunk) is not timm.VisionTransformer:
        return f"is a {type(trunk).__name__}, not timm's plain VisionTransformer"
    model: Any = trunk
    if model.global_pool != "token" or not isinstance(model.head, nn.Identity):
        return "does not give its class token as its features"
    if len(model.blocks) < blocks:
        return f"has {len(model.blocks)} of the {blocks} blocks that are needed"
    for block in model.blocks:
        if type(block) is not timm.Block:
            return f"has blocks of another kind, {type(block).__name__}"
        parts = block.attn.named_children()
        acting = {name for name, part in parts if not isinstance(part, nn.Identity | nn.Dropout)}
        is_plain = type(block.attn) is timm.Attention and acting == {"qkv", "proj"}
        if not is_plain or block.attn.proj.in_features != model.embed_dim:
            return "has an unusual attention"
    return None
