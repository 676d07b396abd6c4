import pytest
import torch

import toys
from clbench_methods.packnet import FREE, PackNet


def test_pruning_keeps_the_largest_of_the_free_weights_and_zeroes_the_rest():
    method = toys.build(PackNet, pruned=0.5)
    weight, owners = (
        method.network.weights["fc.weight"].detach(),
        method.state["owners"]["fc.weight"],
    )
    owners.fill_(0)[0, :4] = FREE
    weight[0, :5] = torch.tensor([0.1, -0.4, 0.3, -0.2, 0.01])
    method.prune(toys.task(1))
    assert owners[0, :5].tolist() == [FREE, 1, 1, FREE, 0]
    assert weight[0, :5].tolist() == pytest.approx([0, -0.4, 0.3, 0, 0.01])


def test_tasks_get_equal_shares_and_keep_their_logits():
    method, kept = toys.build(PackNet), []
    for index in range(4):
        toys.learn(method, index)
        kept.append(toys.logits(method, index))
    assert method.state["owners"]["fc.weight"].flatten().bincount().tolist() == [216] * 4
    assert all(torch.equal(toys.logits(method, index), kept[index]) for index in range(4))
