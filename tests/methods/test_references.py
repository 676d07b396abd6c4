import torch
from torch.nn import functional as F

import toys
from clbench import Training
from clbench.kit import fit
from clbench_methods.finetune import Finetune
from clbench_methods.independent import Independent
from clbench_methods.multitask import Multitask


def test_a_joint_epoch_visits_each_example_once_on_its_own_head():
    network, tasks = toys.network(), [toys.task(0, size=48), toys.task(1, size=33), toys.task(2)]
    batches, heads = [], []

    def loss(batch):
        batches.append(batch)
        return F.cross_entropy(network(batch.x, batch.task_id), batch.y)

    def note_heads():
        heads.append([task for task in range(4) if network.head(task).grad is not None])

    fit(network, tasks, Training(epochs=1, batch_size=8), loss=loss, adjust=note_heads)
    order = [batch.task_id for batch in batches]
    assert heads == [[task_id] for task_id in order]
    assert order != sorted(order)
    for task in tasks:
        seen = torch.cat([batch.x for batch in batches if batch.task_id == task.index])
        assert len(seen) == len(task.train)
        assert torch.equal(seen.unique(dim=0), task.train.x.unique(dim=0))


def test_multitask_on_one_task_is_plain_training():
    joint, plain = toys.build(Multitask, lr=0.1), toys.build(Finetune, lr=0.1, optimizer="sgd")
    torch.manual_seed(0)
    joint.learn_jointly([toys.task(0)])
    toys.learn(plain, 0)
    assert toys.same(toys.parameters(joint), toys.parameters(plain))


def test_an_independent_task_owes_nothing_to_the_one_before():
    usual, other = (
        toys.build(Independent, train_norm=True),
        toys.build(Independent, train_norm=True),
    )
    toys.learn(usual, 0, 1)
    toys.learn(other, toys.task(0, size=9), 1)
    assert not torch.equal(toys.logits(usual, 0), toys.logits(other, 0))
    assert torch.equal(toys.logits(usual, 1), toys.logits(other, 1))
