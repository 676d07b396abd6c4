from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench_methods.gpm import Gpm
from clbench_methods.sgp import Sgp


def test_importances_by_hand():
    method = toys.build(Sgp, toys.in_scenario("task"), scaling=1)

    def importances(*singular_values):
        matrix = torch.zeros(40, 4)
        matrix[:4] = torch.tensor(singular_values).diag()
        method.update_memory(toys.task(0), "3.weight", matrix, 0.999)
        return method.state["importance"]["3.weight"].tolist()

    assert importances(4.0, 1, 0, 0) == pytest.approx([1, 2 / 5])
    assert importances(3.0, 1, 9, 0) == pytest.approx([1, 2 / 5 + 2 / 10, 1])


@pytest.mark.parametrize("scenario", ["task", "domain"])
def test_a_step_is_the_gradient_less_its_scaled_projection(scenario):
    method = toys.build(Sgp, toys.in_scenario(scenario), scaling=2, lr=0.1)
    toys.learn(method, 0)
    net, state, task = deepcopy(method.network), deepcopy(method.state), toys.task(1)
    loss = F.cross_entropy(net.forward(task.train.x, 1), task.train.y)
    gradients = torch.autograd.grad(loss, [*net.weights.values()])
    toys.one_step(method, task)
    assert len(gradients) == (3 if scenario == "domain" else 2)  # a shared head is projected too
    for (name, weight), g in zip(net.weights.items(), gradients, strict=True):
        basis, importance = state["memory"][name], state["importance"][name]
        expected = g - g @ basis @ importance.diag() @ basis.T
        assert_close(weight - method.network.weights[name], expected)


def test_with_a_large_scale_it_is_gpm():
    methods = [
        toys.build(kind, toys.in_scenario("domain"), lr=0.1, **options)
        for kind, options in ((Gpm, {}), (Sgp, {"scaling": 1e9}))
    ]
    for method in methods:
        toys.learn(method, 0, 1, 2)
    assert_close(*map(toys.parameters, methods), rtol=1e-3, atol=1e-4)
