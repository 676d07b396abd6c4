"""The papers' backbones have the papers' sizes."""

import pytest
import torch

from clbench import Network, UsageError
from clbench.planning import registry


def network(name, side, **options):
    kind, shape = registry.backbone(name).cls, (3, side, side)
    backbone = kind(kind.Options(**options))
    return Network(lambda: backbone.build(shape), shape, [5, 2], [[0.5] * 3] * 2, [[0.25] * 3] * 2)


@pytest.mark.parametrize(
    ("name", "side", "options", "weights", "norm_parameters", "features"),
    [
        ("alexnet", 32, {}, 6_499_328, 9_088, 2048),
        ("resnet18", 32, {}, 1_090_140, 3_000, 640),
        ("resnet18", 64, {}, 1_090_140, 3_000, 640),
        ("resnet18", 84, {}, 1_090_140, 3_000, 640),
        ("resnet18", 84, {"stem_stride": 2}, 1_090_140, 3_000, 1440),
        ("tinynet", 64, {}, 2_743_520, 0, 640),
        ("lenet", 32, {}, 2_986_500, 0, 500),
    ],
)
def test_published_sizes(name, side, options, weights, norm_parameters, features):
    made = network(name, side, **options)
    assert sum(weight.numel() for weight in made.weights.values()) == weights
    assert sum(parameter.numel() for parameter in made.other_parameters()) == norm_parameters
    assert made.other_parameters(norms=False) == []  # no biases
    assert [tuple(p.shape) for p in made.heads.parameters()] == [(5, features), (2, features)]


@pytest.mark.parametrize(
    ("name", "options", "parameters"),
    [  # as published, with one head of ten classes
        ("resnet18_full", {}, 11_173_962),
        ("resnet32", {}, 464_154),
        ("mlp", {"width": 400, "bias": True}, 3072 * 400 + 400 + 400 * 400 + 400 + 4010),
    ],
)
def test_sizes_with_a_bias_in_the_head(name, options, parameters):
    made = network(name, 32, **options)
    trunk = sum(parameter.numel() for parameter in made.trunk.parameters())
    assert trunk + 10 * made.head(0).shape[1] == parameters


def test_xaviers_start_has_no_bias():
    made = network("mlp", 32, bias=True, init="xavier")
    assert not any(bias.any() for bias in [*made.other_parameters(), made.head(0)[:, -1]])
    assert made.head(0).abs().max().item() == pytest.approx((6 / (100 + 5)) ** 0.5, rel=0.02)


@pytest.mark.parametrize(("side", "sides"), [(32, [32, 16, 8, 4]), (84, [84, 42, 21, 11])])
def test_resnets_stages(side, sides):
    trunk, x, seen = network("resnet18", side).trunk, torch.rand(2, 3, side, side), []
    for name, layer in trunk.named_children():
        x = layer(x)
        if name.startswith("stage"):
            seen.append(tuple(x.shape[1:3]))
    assert seen == list(zip([20, 40, 80, 160], sides, strict=True))


def test_images_that_are_too_small_are_refused():
    with pytest.raises(UsageError, match="8×8 are too small"):
        network("alexnet", 8)
