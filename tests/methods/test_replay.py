"""ER, DER, DER++, ER-ACE and GDumb. With the whole memory replayed, a step is no longer random."""

from copy import deepcopy

import pytest
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench import Split, Task
from clbench_methods.der import Der, DerPlusPlus
from clbench_methods.er import Er
from clbench_methods.er_ace import ErAce
from clbench_methods.gdumb import Gdumb

WHOLE = {"memory_size": 100, "replay_batch": 100, "epochs": 1}


def before_a_second_task(kind, scenario, **options):
    """The method, a copy of its network, its memory, and the second task."""
    method = toys.build(kind, toys.in_scenario(scenario), **WHOLE | options)
    toys.learn(method, toys.task(0, size=20))
    net, memory = deepcopy(method.network), deepcopy(method.memory)
    net.outputs.tasks_seen = 2
    return method, net, memory, toys.task(1, size=12, scenario=scenario)


def loss(net, x, y, task_id, reduction="mean"):
    return F.cross_entropy(net.forward(x, task_id), y, reduction=reduction)


@pytest.mark.parametrize("scenario", ["task", "domain", "class"])
@pytest.mark.parametrize("fill", ["reservoir", "balanced"])
def test_er_takes_one_mean_over_new_and_replayed_examples(scenario, fill):
    method, net, memory, task = before_a_second_task(Er, scenario, fill=fill)
    new = loss(net, task.train.x, task.train.y, 1, "sum")
    expected = (new + loss(net, memory["x"], memory["y"], 0, "sum")) / (12 + 20)
    assert_close(toys.one_step(method, task), toys.gradients(expected, net))


@pytest.mark.parametrize("scenario", ["task", "domain", "class"])
@pytest.mark.parametrize(("kind", "beta"), [(Der, {}), (DerPlusPlus, {"beta": 0.7})])
def test_der_adds_the_squared_error_of_the_stored_logits(scenario, kind, beta):
    method, net, memory, task = before_a_second_task(kind, scenario, alpha=0.4, lr=0.01, **beta)
    units = slice(3) if scenario == "task" else slice(None)  # its head, or even the future classes
    error = F.mse_loss(net.all_logits(memory["x"], 0)[:, units], memory["logits"][:, units])
    expected = loss(net, task.train.x, task.train.y, 1) + 0.4 * error
    expected = expected + beta.get("beta", 0) * loss(net, memory["x"], memory["y"], 0)
    assert error > 0.01
    assert_close(toys.one_step(method, task), toys.gradients(expected, net))


def test_der_keeps_the_logits_from_before_the_step_that_stored_an_example():
    method = toys.build(Der, toys.in_scenario("class"), **WHOLE)
    net = deepcopy(method.network)
    toys.one_step(method, toys.task(0))
    toys.learn(method, 1)
    assert_close(method.memory["logits"][:48], net.all_logits(method.memory["x"][:48], 0))


def test_er_ace_shuts_absent_classes_out_of_the_new_batch_alone():
    method, net, memory, task = before_a_second_task(ErAce, "class")
    train = task.train.subset(task.train.y != 4)
    new = F.cross_entropy(net.forward(train.x, 1)[:, [3, 5]], (train.y == 5).long())
    expected = new + loss(net, memory["x"], memory["y"], 0)
    task = Task(1, task.classes, train, task.validation)
    assert_close(toys.one_step(method, task), toys.gradients(expected, net))


def test_the_memory_holds_images_as_they_came_and_replays_them_augmented(monkeypatch):
    method, task = toys.build(Er, toys.in_scenario("class"), **WHOLE), toys.task(0, size=32)
    seen, forward = [], method.network.all_logits
    monkeypatch.setattr(
        method.network, "all_logits", lambda x, *rest: seen.append(x) or forward(x, *rest)
    )
    cropped = Split(task.train.x, task.train.y, crop_padding=2)
    toys.learn(method, Task(0, task.classes, cropped, task.validation))
    assert method.memory["x"].min() >= task.train.x.min()
    assert len(method.memory["x"].unique(dim=0)) == 32
    assert not (method.memory["x"] == 0).all(-1).any()
    assert (seen[1][16:] == 0).all(-1).any()  # a row of padding, in a replayed image


def test_gdumb_starts_from_new_weights_and_a_balanced_memory():
    def second_task(spoil):
        method = toys.build(Gdumb, toys.in_scenario("class"), memory_size=12)
        toys.learn(method, 0)
        for parameter in method.network.parameters() if spoil else ():
            parameter.detach().fill_(9)
        toys.learn(method, 1)
        return method

    method, spoiled = second_task(False), second_task(True)
    assert toys.same(toys.parameters(method), toys.parameters(spoiled))
    assert method.state["memory"]["columns"]["y"].bincount().tolist() == [2] * 6


def test_a_step_of_gdumb_is_the_gradient_on_its_memory(monkeypatch):
    method = toys.build(Gdumb, toys.in_scenario("class"), memory_size=6)
    monkeypatch.setattr(method.network, "reinitialise", lambda: None)
    net, step = deepcopy(method.network), toys.one_step(method, 0)
    memory = method.state["memory"]["columns"]
    assert_close(step, toys.gradients(loss(net, memory["x"], memory["y"], 0), net))
