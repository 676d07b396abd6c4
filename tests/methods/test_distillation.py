"""LwF, iCaRL and WA, against their losses and rules written out."""

from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from clbench.kit import Teacher
from clbench_methods import exemplars, lwf
from clbench_methods.icarl import Icarl
from clbench_methods.wa import WeightAligning


def with_another_teacher(kind, scenario, module, monkeypatch, learned=1, **options):
    """At a task's first step the student is its own teacher, which would hide the distillation."""
    method = toys.build(kind, toys.in_scenario(scenario), **options)
    toys.learn(method, *range(learned))
    other = toys.in_scenario(scenario)()
    monkeypatch.setattr(module, "Teacher", lambda network: Teacher(other))
    net = deepcopy(method.network)
    net.outputs.tasks_seen = learned + 1
    return method, net, other.requires_grad_(False), toys.task(learned, scenario=scenario)


def soft_loss(student, teacher):
    return F.cross_entropy(student / 2, (teacher / 2).softmax(1))


@pytest.mark.parametrize("scenario", ["task", "domain", "class"])
def test_lwf_distils_each_old_head_or_the_old_classes(scenario, monkeypatch):
    method, net, teacher, task = with_another_teacher(
        lwf.Lwf, scenario, lwf, monkeypatch, learned=2, strength=0.6
    )
    x = task.train.x
    if scenario == "class":
        kept = soft_loss(net.forward(x, 2)[:, :6], teacher.all_logits(x, 2)[:, :6])
    else:
        kept = sum(soft_loss(net.forward(x, old), teacher.forward(x, old)) for old in (0, 1))
    expected = F.cross_entropy(net.forward(x, 2), task.train.y) + 0.6 * kept
    assert_close(toys.one_step(method, task), toys.gradients(expected, net))


def test_the_warm_up_of_lwf_moves_only_the_new_classes():
    method = toys.build(lwf.Lwf, toys.in_scenario("class"), weight_decay=0.1)
    before = toys.parameters(method)
    method.network.outputs.tasks_seen = 2
    method.warm_up(toys.task(1, scenario="class"))
    after = toys.parameters(method)
    moved = (after.pop("heads.0.weight") != before.pop("heads.0.weight")).any(1)
    assert moved.nonzero().flatten().tolist() == [3, 4, 5]
    assert toys.same(before, after)


def joined(method, task):
    memory = method.memory
    return torch.cat([task.train.x, memory["x"]]), torch.cat([task.train.y, memory["y"]])


def test_icarl_trains_on_the_labels_of_new_classes_and_the_teacher_of_old_ones(monkeypatch):
    method, net, teacher, task = with_another_teacher(
        Icarl, "class", exemplars, monkeypatch, memory_size=12
    )
    x, y = joined(method, task)
    targets = F.one_hot(y, 6).float()
    targets[:, :3] = teacher.all_logits(x, 0)[:, :3].sigmoid()
    p = net.forward(x, 1).sigmoid()
    expected = -(targets * p.log() + (1 - targets) * (1 - p).log()).sum(1).mean()
    assert_close(toys.one_step(method, task), toys.gradients(expected, net))


def test_herding_picks_what_brings_the_mean_closest():
    method = toys.build(Icarl, toys.in_scenario("class"))
    examples = toys.task(0, size=30).train
    phi, chosen = method.features(examples.x), []
    for k in range(1, 9):
        distance = {
            i: (phi.mean(0) - (phi[i] + phi[chosen].sum(0)) / k).norm()
            for i in range(30)
            if i not in chosen
        }
        chosen.append(min(distance, key=distance.get))
    assert torch.equal(method.herd(examples, 8).x, examples.x[chosen])


def test_icarl_shrinks_a_class_to_its_first_exemplars_and_predicts_the_nearest_mean():
    method = toys.build(Icarl, toys.in_scenario("class"), memory_size=12)
    toys.learn(method, 0)
    first = method.memory["x"].view(3, 4, *toys.SHAPE)
    toys.learn(method, 1)
    stored = method.memory["x"].view(6, 2, *toys.SHAPE)
    assert torch.equal(stored[:3], first[:, :2])

    x = torch.randint(256, (40, *toys.SHAPE), dtype=torch.uint8)
    phi = [F.normalize(method.network.features(images, None)) for images in (x, *stored)]
    means = F.normalize(torch.stack([own.mean(0) for own in phi[1:]]))
    assert torch.equal(method.predict(x, None).argmax(1), torch.cdist(phi[0], means).argmin(1))


def test_icarl_predicts_on_a_batch_in_one_pass():
    """Batch norm's statistics are gathered through `predict`, and need whole batches."""
    method, passes = toys.build(Icarl, toys.in_scenario("class"), memory_size=12), []
    toys.learn(method, 0)
    method.network.trunk.register_forward_hook(lambda *call: passes.append(len(call[2])))
    method.predict(toys.task(0, size=257).train.x, None)
    assert passes == [257]


def test_wa_weighs_distillation_by_the_share_of_old_classes(monkeypatch):
    method, net, teacher, task = with_another_teacher(
        WeightAligning, "class", exemplars, monkeypatch, learned=2, memory_size=18
    )
    monkeypatch.setattr(method, "align", lambda task: None)
    x, y = joined(method, task)
    logits = net.forward(x, 2)
    kept = soft_loss(logits[:, :6], teacher.all_logits(x, 0)[:, :6])
    expected = F.cross_entropy(logits, y) / 3 + kept * 2 / 3
    assert_close(toys.one_step(method, task), toys.gradients(expected, net))


def test_wa_gives_the_new_classes_the_mean_norm_of_the_old():
    method = toys.build(WeightAligning, toys.in_scenario("class"))
    head = method.network.head(0).detach().zero_()
    head[:7, 0] = torch.tensor([1.0, -2, 3, 2, 4, -6, 5])
    method.align(toys.task(1))
    assert head[:7, 0].tolist() == [1, -2, 3, 1, 2, -3, 5]
