from collections import defaultdict

import pytest
import torch
from timm.models.vision_transformer import ResPostBlock
from torch import nn
from torch.testing import assert_close

import plain_vit
from clbench import UsageError
from clbench.kit import Transformer
from plain_vit import DEPTH, WIDTH, images, network, vit


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"qkv_bias": False, "fc_norm": True},
        {"pre_norm": True, "drop_rate": 0.5, "attn_drop_rate": 0.5},  # CLIP's has the first
        {"init_values": 0.5, "reg_tokens": 2, "no_embed_class": True},  # DINOv2's
        {"dynamic_img_size": True},
    ],
)
def test_with_nothing_added_it_gives_the_trunks_own_output(changes):
    net, x = network(vit(**changes)), images(3)
    transformer = Transformer(net)
    assert_close(transformer.features(transformer.tokens(x)), net.features(x, None))


def test_it_autocasts_as_the_network_does():
    trunk, x = vit(), images(3)
    net = network(trunk, bf16=True)
    features = Transformer(net).features(Transformer(net).tokens(x))
    assert_close(features, net.features(x, None), atol=0.05, rtol=0)
    assert (features - trunk(x / 127.5 - 1)).abs().max() > 1e-4


@pytest.mark.parametrize("has_prompts", [False, True])
def test_each_addition_acts_as_in_a_plain_pass(has_prompts):
    net, x = network(), images(3)
    prompts = random(3, 4, WIDTH) if has_prompts else None
    shared, own = random(2, 3, WIDTH), random(3, 2, 5, WIDTH)
    updates = {block: (0.1 * random(2 * WIDTH, 2), random(2, WIDTH)) for block in (1, DEPTH - 1)}
    adapters, seen = 0.1 * random(DEPTH, WIDTH, WIDTH), {}

    def adapter(block, tokens):
        return tokens @ adapters[block]

    transformer = Transformer(net)
    features = transformer.features(
        transformer.tokens(x),
        prompts=prompts,
        prefixes={0: shared, DEPTH - 1: own},
        updates=updates,
        beside_mlp=adapter,
        observe=seen.__setitem__,
    )
    merged, entering = {b: up @ down for b, (up, down) in updates.items()}, defaultdict(list)
    for i, image in enumerate(x):
        added = prompts[i] if has_prompts else None
        prefixes = {0: shared, DEPTH - 1: own[i]}
        final = plain_vit.outputs(net.trunk, image, added, prefixes, merged, adapter, entering)
        assert_close(features[i], final[1:5].mean(0) if has_prompts else final[0])
    assert_close(seen, {block: torch.stack(rows) for block, rows in entering.items()})


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (nn.Flatten, "is a Flatten"),
        (lambda: vit(depth=4), "has 4 of the 5 blocks"),
        (lambda: vit(global_pool="avg"), "class token"),
        (lambda: vit(num_classes=7), "class token"),
        (lambda: vit(block_fn=ResPostBlock), "ResPostBlock"),
        (lambda: vit(qk_norm=True), "unusual attention"),
    ],
)
def test_a_trunk_that_it_cannot_follow_is_refused_with_one_that_would_do(build, problem):
    with pytest.raises(UsageError, match=f"{problem}.*timm/vit_base_patch16_224.augreg_in21k"):
        Transformer(network(build()), blocks=5)
