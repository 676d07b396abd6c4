from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench.backbones.resnet import Block
from clbench_methods.hat import Hat, annealed


def residual():
    return nn.Sequential(nn.Conv2d(2, 4, 3, bias=False), Block(4, 4), Block(4, 8), nn.Flatten())


def test_the_slope_rises_within_each_epoch():
    slopes = annealed(4, 3)
    assert [next(slopes) for _ in range(4)] == [0.25, 2.125, 4, 0.25]


def test_a_step_follows_the_paper():
    method = toys.build(Hat, toys.in_scenario("task"), sharpness=3, sparsity=0.6, lr=0.1)
    toys.learn(method, 0)
    m1, m2 = (used.clone() for used in method.state["used"].values())
    net, task = deepcopy(method.network), toys.task(1)
    torch.manual_seed(1)
    e1, e2 = torch.randn(40).requires_grad_(), torch.randn(24).requires_grad_()

    s = 1 / 3
    a1, a2 = (s * e1).sigmoid(), (s * e2).sigmoid()
    w1, w2 = net.weights.values()
    hidden = (net.normalised(task.train.x, 1).flatten(1) @ w1.T).tanh() * a1
    logits = ((hidden @ w2.T).tanh() * a2) @ net.head(1).T
    taken = ((a1 * (1 - m1)).sum() + (a2 * (1 - m2)).sum()) / ((1 - m1).sum() + (1 - m2).sum())
    loss = F.cross_entropy(logits, task.train.y) + 0.6 * taken
    g1, g2, for_e1 = torch.autograd.grad(loss, [w1, w2, e1])

    step = toys.one_step(method, task)
    assert_close(step["trunk.1.weight"], g1 * (1 - m1[:, None]))
    assert_close(step["trunk.3.weight"], g2 * (1 - torch.minimum(m2[:, None], m1[None, :])))
    compensated = for_e1 * 3 / s * ((s * e1).cosh() + 1) / (e1.cosh() + 1)
    learned = method.state["embeddings"][1]["3.weight"]
    assert_close(learned, (e1 - compensated).clamp(-6, 6))
    assert_close(method.state["used"]["3.weight"], m1.maximum((3 * learned).sigmoid()))


@pytest.mark.parametrize("trunk", [toys.dense, toys.convolutional, residual])
def test_with_binary_gates_an_old_task_keeps_its_logits(trunk):
    method = toys.build(Hat, toys.in_scenario("task", trunk), sharpness=1e6, lr=0.1)
    toys.learn(method, 0)
    before, weights = toys.logits(method, 0), toys.parameters(method)
    toys.learn(method, 1, 2)
    assert_close(toys.logits(method, 0), before)
    assert any(
        not torch.equal(weight, weights[f"trunk.{name}"])
        for name, weight in method.network.weights.items()
    )
