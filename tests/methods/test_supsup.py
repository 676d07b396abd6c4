import math
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import toys
from clbench import Network, Trunk, UsageError
from clbench.kit import pack, top_k, unpack
from clbench_methods.supsup import HEAD, SupSup


def test_the_weights_are_signed_constants_and_nothing_but_masks_is_learned():
    method = toys.build(SupSup, lr=0.01)
    weights, parameters = method.signed_constants(), toys.parameters(method)
    toys.learn(method, 0, 1)
    assert toys.same(method.signed_constants(), weights)
    assert toys.same(toys.parameters(method), parameters)
    for weight, fan_in in zip(weights.values(), (18, 24, 36, 24), strict=True):
        size = math.sqrt(2 / fan_in)
        assert weight.unique().tolist() == pytest.approx([-size, size])
    assert not toys.same(*method.state["masks"].values())


@pytest.mark.parametrize(
    ("options", "ones"),
    [
        ({"density": 0.3}, [33, 29, 260, 22]),  # of 108, 96, 864 and 72
        ({"density": 0.25}, [27, 24, 216, 18]),
        ({"density_budget": 2}, [16, 20, 120, 36]),  # the head stops at a half
    ],
)
def test_each_mask_has_its_count_of_ones(options, ones):
    method = toys.build(SupSup, **options)
    toys.learn(method, 0)
    masks = method.state["masks"][0]
    assert [unpack(masks[name], like).sum() for name, like in method.templates().items()] == ones


def test_old_logits_stay_and_come_back_from_signs_masks_and_statistics():
    def network():
        return toys.network(toys.convolutional, per_task_norm=True)

    method = toys.build(SupSup, network, lr=0.01)
    toys.learn(method, 0)
    logits = toys.logits(method, 0)
    toys.learn(method, 1, 2)
    assert torch.equal(toys.logits(method, 0), logits)

    rebuilt = toys.build(SupSup, network)
    for weight in [*rebuilt.network.weights.values(), rebuilt.network.head(0)]:
        nn.init.normal_(weight)
    rebuilt.state = deepcopy(method.state)
    rebuilt.network.statistics.load_state_dict(method.network.statistics.state_dict())
    assert torch.equal(toys.logits(rebuilt, 0), logits)


def test_tasks_share_the_leading_rows_of_one_head():
    method = toys.build(SupSup, lambda: toys.network(classes=(2, 5)))
    toys.learn(method, toys.task(0, classes=2), toys.task(1, classes=5))
    assert method.signed_constants()[HEAD].shape == (5, 24)
    assert [toys.logits(method, task).shape[1] for task in (0, 1)] == [2, 5]


def test_transfer_starts_from_the_mean_of_earlier_scores():
    method = toys.build(SupSup, transfer=True, lr=0.01)
    toys.learn(method, 0, 1)
    sums = method.state["score_sums"]["fc.weight"].clone()
    method.options = method.options.model_copy(update={"lr": 1e-20})
    toys.learn(method, 2)
    assert torch.equal(method.state["masks"][2]["fc.weight"], pack(top_k(sums, 260)))
    assert_close(method.state["score_sums"]["fc.weight"], 1.5 * sums)


def test_pretrained_weights_are_refused():
    def pretrained():
        return Network(lambda: Trunk(toys.dense(), pretrained=True), toys.SHAPE, [3], [[0]], [[1]])

    with pytest.raises(UsageError, match="needs random weights"):
        toys.build(SupSup, pretrained)
