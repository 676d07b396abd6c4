from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench import UsageError
from clbench.kit import remember, replay_loss
from clbench_methods.agem import Agem, project
from clbench_methods.finetune import Finetune


def projected(gradient, reference):
    result = gradient.clone()
    project(result.split(3), reference.split(3))
    return result


def test_the_projection_by_hand():
    gradient = torch.tensor([1.0, -2.0, 0.0, 1.0])
    assert projected(gradient, torch.tensor([0.0, 1.0, 0.0, 0.0])).tolist() == [1, 0, 0, 1]
    # The test is global: the first three numbers conflict, but the whole does not.
    assert torch.equal(projected(gradient, torch.tensor([0.0, 1.0, 0.0, 3.0])), gradient)
    assert torch.equal(projected(gradient, torch.zeros(4)), gradient)
    assert not projected(gradient, -gradient).any()


def test_the_projections_properties():
    for gradient, reference in torch.randn(50, 2, 8, dtype=torch.float64):
        result = projected(gradient, reference)
        assert float(result @ reference) == pytest.approx(max(0, float(gradient @ reference)))
        assert result.norm() <= gradient.norm()
        assert_close(projected(gradient, 7 * reference), result)
        assert_close(projected(result, reference), result)


def test_replayed_examples_are_scored_on_their_own_heads():
    network, memory = toys.network(toys.dense, classes=(2, 5, 3, 4)), {}
    for index, classes in enumerate((2, 5, 3)):
        remember(memory, toys.task(index, classes=classes), 7)
    examples = zip(memory["x"], memory["y"], memory["task"].tolist(), strict=True)
    plain = sum(F.cross_entropy(network(x[None], t), y[None]) for x, y, t in examples) / 21
    ours, weights = replay_loss(network, memory, 256), list(network.parameters())
    assert_close(ours, plain)
    assert_close(*(torch.autograd.grad(v, weights, materialize_grads=True) for v in (ours, plain)))


def test_the_memory_holds_an_equal_share_of_each_learned_tasks_training_images():
    method = toys.build(Agem, memory_size=23, lr=0.1)
    for task in range(4):
        toys.learn(method, task)
        assert method.state["memory"]["task"].bincount().tolist() == [5] * (task + 1)
    memory = method.state["memory"]
    assert len(memory["x"].unique(dim=0)) == 20
    for x, y, task in zip(memory["x"], memory["y"], memory["task"].tolist(), strict=True):
        train = toys.task(task).train
        assert train.y[(train.x == x).flatten(1).all(1)].tolist() == [y]
    with pytest.raises(UsageError, match="memory_size=7 is too small"):
        toys.build(Agem, memory_size=7)


def test_the_first_task_is_plain_sgd():
    agem, plain = toys.build(Agem, lr=0.1), toys.build(Finetune, lr=0.1, optimizer="sgd")
    for method in (agem, plain):
        toys.learn(method, 0)
    assert toys.same(toys.parameters(agem), toys.parameters(plain))


def test_a_later_task_trains_as_the_plain_form():
    options = {"epochs": 12, "batch_size": 48, "schedule": "constant", "keep": "last"}
    method = toys.build(Agem, double=True, lr=0.3, train_norm=True, **options)
    toys.learn(method, 0)
    network, old = method.network, toys.task(0).train
    network.head(1).data = network.head(0).detach().clone()
    network, new = deepcopy(network), replace(old, y=(old.y + 1) % 3)  # a task that conflicts
    [event] = toys.learn(method, replace(toys.task(1), train=new))

    weights, conflicts = list(network.parameters()), 0

    def gradient(split, task):
        loss = F.cross_entropy(network(split.x, task), split.y)
        parts = torch.autograd.grad(loss, weights, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    for _ in range(12):
        g, reference = gradient(new, 1), gradient(old, 0)
        if g @ reference < 0:
            g, conflicts = g - (g @ reference) / (reference @ reference) * reference, conflicts + 1
        moved = torch.nn.utils.parameters_to_vector(weights) - 0.3 * g
        torch.nn.utils.vector_to_parameters(moved, weights)
    assert_close(method.network.state_dict(), network.state_dict())
    assert event["projected_share"] == pytest.approx(conflicts / 12)
    assert conflicts
