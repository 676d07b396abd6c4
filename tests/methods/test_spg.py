from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench_methods.finetune import Finetune
from clbench_methods.spg import Spg, importance


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (-3, 5), (1e-25, 0)])
def test_importance_by_hand(scale, shift):
    gradient = scale * torch.tensor([1.0, 2.0, 3.0]) + shift
    assert importance(gradient).tolist() == pytest.approx([0.76159, 0, 0.76159], abs=1e-5)


@pytest.mark.parametrize("values", [[0.0, 0.0], [0.1, 0.1, 0.1], [4.0]])
def test_a_constant_gradient_has_no_importance(values):
    assert importance(torch.tensor(values)).tolist() == [0] * len(values)


def test_the_first_task_is_plain_sgd_and_measuring_importance_changes_nothing():
    def network():
        return toys.network(per_task_norm=True)

    spg = toys.build(Spg, network, lr=0.1)
    plain = toys.build(Finetune, network, lr=0.1, optimizer="sgd")
    for method in (spg, plain):
        toys.learn(method, 0)
    assert toys.same(spg.network.state_dict(), plain.network.state_dict())


def test_importance_is_the_running_maximum_over_every_head():
    method = toys.build(Spg, double=True, lr=0.1)
    for index in range(3):
        expected, train = deepcopy(method.state["importance"]), toys.task(index).train
        toys.learn(method, index)
        for head in range(index + 1):
            total = 0
            for x, y in zip(train.x.split(16), train.y.split(16), strict=True):
                logits = method.network(x, head)
                total += F.cross_entropy(logits, y) if head == index else logits.sum()
            for i, g in enumerate(torch.autograd.grad(total, method.extractor)):
                expected[i] = expected[i].maximum(((g - g.mean()) / g.std()).tanh().abs())
        assert_close(method.state["importance"], expected)
        assert all(0 <= values.min() <= values.max() <= 1 for values in expected)


def test_a_step_is_damped_by_the_importance():
    method = toys.build(Spg, double=True, lr=0.1, epochs=1, batch_size=48)
    toys.learn(method, 0)
    method.state["importance"][0][0] = 1
    before, train = deepcopy(method), toys.task(1).train
    F.cross_entropy(before.network(train.x, 1), train.y).backward()
    toys.learn(method, 1)

    gammas, head = before.state["importance"], before.network.head(1)
    for moved, start, gamma in zip(method.extractor, before.extractor, gammas, strict=True):
        assert_close(moved, start - 0.1 * (1 - gamma) * start.grad)
    mean = torch.cat([gamma.flatten() for gamma in gammas]).mean()
    assert_close(method.network.head(1), head - 0.1 * (1 - mean) * head.grad)
    assert torch.equal(method.extractor[0][0], before.extractor[0][0])
    assert torch.equal(method.network.head(0), before.network.head(0))
