"""A small float64 vision transformer, and its forward pass written out."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from clbench import Network, Split, Task, Trunk

SHAPE, WIDTH, DEPTH, HEADS = (3, 8, 8), 24, 6, 2


def vit(**changes):
    """Its weights are large enough for every block to matter."""
    sizes = {"img_size": 8, "patch_size": 4, "embed_dim": WIDTH, "depth": DEPTH, "num_heads": HEADS}
    model = VisionTransformer(**sizes | {"num_classes": 0, "mlp_ratio": 1} | changes)
    for parameter in model.requires_grad_(False).parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def network(trunk=None, class_counts=(3, 2, 4), **options):
    """In the class scenario. It is in float64 unless it autocasts."""
    trunk = vit() if trunk is None else trunk
    given = Trunk(trunk, mean=(0.5,) * 3, std=(0.5,) * 3, pretrained=True)
    built = Network(lambda: given, SHAPE, class_counts, [], [], scenario="class", **options)
    return built if built.bf16 else built.double()


def images(count):
    return torch.randint(256, (count, *SHAPE), dtype=torch.uint8)


def tasks(size=5):
    """Of noise, for the network's usual class counts, and with no validation data."""
    for index, labels in enumerate(torch.arange(9).split((3, 2, 4))):
        train = Split(images(size), labels[torch.arange(size) % len(labels)])
        yield Task(index, tuple(labels.tolist()), train, train.subset(labels[:0]))


def outputs(trunk, image, prompts=None, prefixes=(), updates=(), beside_mlp=None, entering=None):
    """All the final tokens of one raw image. `updates` are whole matrices, by block."""
    patches = trunk.patch_embed(image[None].double() / 127.5 - 1)[0]
    x = torch.cat([trunk.cls_token[0], patches]) + trunk.pos_embed[0]
    if prompts is not None:
        x = torch.cat([x[:1], prompts + trunk.pos_embed[0, 0], x[1:]])
    for index, block in enumerate(trunk.blocks):
        normed, weight = block.norm1(x), block.attn.qkv.weight
        if entering is not None:
            entering[index].append(normed)
        if index in updates:
            weight = torch.cat([weight[:WIDTH], weight[WIDTH:] + updates[index]])
        q, k, v = nn.functional.linear(normed, weight, block.attn.qkv.bias).split(WIDTH, 1)
        if index in prefixes:
            k, v = torch.cat([prefixes[index][0], k]), torch.cat([prefixes[index][1], v])
        heads = zip(q.chunk(HEADS, 1), k.chunk(HEADS, 1), v.chunk(HEADS, 1), strict=True)
        mixed = [(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in heads]
        x = x + block.attn.proj(torch.cat(mixed, 1))
        x = x + block.mlp(block.norm2(x)) + (beside_mlp(index, x) if beside_mlp else 0)
    return trunk.norm(x)
