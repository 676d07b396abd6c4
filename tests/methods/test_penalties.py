"""EWC, SI and MAS, each against its formula written out one example or one step at a time."""

from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench_methods.ewc import Ewc
from clbench_methods.mas import Mas
from clbench_methods.si import Si

NETWORKS = {  # the first takes the path for linear layers, and the second the general one
    "dense": toys.in_scenario("class"),
    "convolutional": toys.in_scenario("task", toys.convolutional),
}


def mean_over_examples(net, split, terms):
    """`terms` gives pairs of a scalar and what to make of its gradient."""
    totals = {name: torch.zeros_like(p) for name, p in net.named_parameters()}
    for x, y in zip(split.x, split.y, strict=True):
        for index in range(len(terms(net.forward(x[None], 0)[0], y))):
            value, size = terms(net.forward(x[None], 0)[0], y)[index]
            for name, gradient in toys.gradients(value, net).items():
                totals[name] += size(gradient) / len(split)
    return totals


@pytest.mark.parametrize("net", NETWORKS)
@pytest.mark.parametrize("fisher", ["exact", "predicted", "true"])
def test_the_fisher_is_the_mean_squared_gradient_of_single_examples(net, fisher):
    def terms(logits, y):
        log_p = logits.log_softmax(0)
        p = log_p.detach().exp()
        weights = {"exact": dict(enumerate(p)), "predicted": {p.argmax(): 1}, "true": {y: p[y]}}
        return [(log_p[c], lambda g, w=w: w * g**2) for c, w in weights[fisher].items()]

    method, task = toys.build(Ewc, NETWORKS[net], fisher=fisher), toys.task(0, size=9)
    toys.learn(method, task)
    expected = mean_over_examples(method.network, task.train, terms)
    for name, importance in method.state["importance"].items():
        assert importance.any()
        assert_close(importance, expected[name], rtol=1e-3, atol=1e-7)


def test_the_sampled_fisher_estimates_the_exact_one():
    sums = []
    for fisher in ("exact", "sampled"):
        method = toys.build(Ewc, NETWORKS["dense"], fisher=fisher, importance_images=None)
        importance = method.importance(toys.task(0, size=3000))
        sums.append(torch.stack([values.sum() for values in importance.values()]))
    assert_close(*sums, rtol=0.05, atol=0)


def test_importance_under_batch_statistics_leaves_the_network_without_stored_ones():
    method = toys.build(Ewc, importance_images=8)
    toys.learn(method, 0)
    assert method.network.depends_on_batch
    assert all(values.any() for values in method.state["importance"].values())


@pytest.mark.parametrize("online", [False, True])
def test_a_step_of_ewc_descends_the_published_loss(online):
    options = {"fisher": "exact", "strength": 30, "online": online, "gamma": 0.5, "lr": 0.01}
    method = toys.build(Ewc, toys.in_scenario("domain"), **options)
    fishers, anchors = [], []
    for index in range(2):
        toys.learn(method, index)
        fishers.append(method.importance(toys.task(index)))
        anchors.append(toys.parameters(method))
    if online:
        fishers = [{name: 0.5 * fishers[0][name] + fishers[1][name] for name in fishers[0]}]
        anchors = anchors[1:]
    for parameter in method.network.parameters():
        parameter.detach().add_(0.01 * torch.randn_like(parameter))

    net, task = deepcopy(method.network), toys.task(2)
    loss = F.cross_entropy(net.forward(task.train.x, 2), task.train.y)
    for fisher, anchor in zip(fishers, anchors, strict=True):
        for name, parameter in net.named_parameters():
            loss = loss + 30 / 2 * (fisher[name] * (parameter - anchor[name]) ** 2).sum()
    assert_close(toys.one_step(method, task), toys.gradients(loss, net), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("net", NETWORKS)
def test_mas_sums_the_mean_absolute_gradient_of_the_squared_logits(net):
    method, task = toys.build(Mas, NETWORKS[net]), toys.task(0, size=9)
    toys.learn(method, task)
    expected = mean_over_examples(
        method.network, task.train, lambda logits, y: [(logits.square().mean(), torch.abs)]
    )
    for name, importance in method.state["importance"].items():
        assert_close(importance, expected[name], rtol=1e-3, atol=1e-6)


def test_si_is_the_plain_path_integral():
    options = {"optimizer": "sgd", "lr": 0.1, "epochs": 3, "batch_size": 48, "keep": "last"}
    method = toys.build(
        Si, toys.in_scenario("domain"), schedule="constant", strength=2, damping=0.01, **options
    )
    net = deepcopy(method.network)
    theta = dict(net.named_parameters())
    big = {name: torch.zeros_like(p) for name, p in theta.items()}
    for index in range(3):
        train, anchor = toys.task(index).train, {n: p.detach().clone() for n, p in theta.items()}
        small = {name: torch.zeros_like(p) for name, p in theta.items()}
        for _ in range(3):
            g = toys.gradients(F.cross_entropy(net.forward(train.x, index), train.y), net)
            for name, p in theta.items():
                step = -0.1 * (g[name] + 2 * 2 * big[name] * (p.detach() - anchor[name]))
                small[name] -= g[name] * step
                p.detach().add_(step)
        for name, p in theta.items():
            big[name] += small[name] / ((p.detach() - anchor[name]) ** 2 + 0.01)
            big[name].clamp_(min=0)

    toys.learn(method, 0, 1, 2)
    assert_close(toys.parameters(method), {n: p.detach() for n, p in theta.items()})
    assert_close(method.state["importance"], big, rtol=1e-3, atol=1e-5)
