import math

import pytest
import torch
from scipy.stats import wasserstein_distance
from torch import nn

import toys
from clbench import Network, Trunk
from clbench.kit import unpack
from clbench.storage.checkpoint import megabytes
from clbench_methods import leaf
from clbench_methods.leaf import Leaf, LeafControl, LeafNoDetector, LeafNoUpdate
from clbench_methods.wsn import Wsn

DISTANCES = [1.68, 2.59, 3.06, 3.83, 4.56, 5.14, 5.89, 6.36, 6.86]


def fired_after(distances, **options):
    detector, options = leaf.new_detector(), Leaf.Options(**options)
    readings = [leaf.detect(detector, distance, options) for distance in distances]
    assert all(math.isfinite(reading["upper"] + reading["lower"]) for reading in readings)
    return [task for task, reading in enumerate(readings, 1) if reading["fired"]]


@pytest.mark.parametrize("capacity", [1e-6, 0.3, 1.0])
def test_a_mask_has_its_share_of_ones(capacity):
    method = toys.build(Wsn, capacity=capacity)
    toys.learn(method, 0)
    for name, weight in method.network.weights.items():
        ones = unpack(method.state["masks"][0][name], weight).sum()
        assert ones == max(1, round(capacity * weight.numel()))


def test_used_weights_freeze_while_their_scores_move():
    method = toys.build(Wsn, lr=0.01)
    toys.learn(method, 0)
    weight, scores = method.network.weights["fc.weight"], method.state["scores"]["fc.weight"]
    used = unpack(method.state["used"]["fc.weight"], weight)
    weight_before, scores_before = weight.clone(), scores.clone()
    toys.learn(method, 1)
    assert torch.equal(weight[used], weight_before[used])
    assert not torch.equal(weight[~used], weight_before[~used])
    assert not torch.equal(scores[used], scores_before[used])


def test_on_pretrained_weights_the_scores_start_from_their_size():
    def pretrained():
        trunk = Trunk(nn.Sequential(nn.Flatten(), nn.Linear(72, 4)), pretrained=True)
        return Network(lambda: trunk, toys.SHAPE, [3], [[0, 0]], [[1, 1]])

    method = toys.build(Wsn, pretrained)
    assert torch.equal(method.state["scores"]["1.weight"], method.network.weights["1.weight"].abs())


@pytest.mark.parametrize("per_task_norm", [False, True])
def test_a_revisit_changes_the_chosen_task_and_no_other(per_task_norm):
    def network():
        return toys.network(per_task_norm=per_task_norm)

    method = toys.build(LeafNoDetector, network, chosen_task=1, lr=0.01, train_norm=True)
    toys.learn(method, 0, 1)
    first, chosen = toys.logits(method, 0), toys.logits(method, 1)
    toys.learn(method, 2)
    later = toys.logits(method, 2)
    masks = method.state["masks"]
    assert (masks[1]["fc.weight"] & masks[2]["fc.weight"]).any()  # they share weights
    toys.learn(method, 3)
    assert torch.equal(toys.logits(method, 0), first)
    assert torch.equal(toys.logits(method, 2), later)
    assert not torch.equal(toys.logits(method, 1), chosen)
    assert toys.same(method.state["used"], method.union(masks.values()))


@pytest.mark.parametrize("per_task_norm", [False, True])
def test_with_several_chosen_tasks_a_revisit_changes_only_its_own(per_task_norm):
    changed = []

    class Watched(Leaf):
        def revisit(self, chosen, current):
            before = [toys.logits(self, task) for task in range(current.index + 1)]
            super().revisit(chosen, current)
            same = [torch.equal(old, toys.logits(self, task)) for task, old in enumerate(before)]
            changed.append((current.index, chosen, [t for t, s in enumerate(same) if not s]))

    def network():
        return toys.network(per_task_norm=per_task_norm)

    method = toys.build(Watched, network, chosen_task=(0, 1), lr=0.01, threshold=0)
    events = toys.learn(method, 0, 1, 2, 3)
    assert changed == [(2, 0, [0]), (3, 0, [0]), (3, 1, [1])]  # a first distance only sets μ
    for chosen in (0, 1):
        kept = method.kept_for(chosen)
        assert torch.equal(kept["buffer"]["train"]["x"], toys.task(chosen).train.x)
        own = [e["distance"] for e in toys.of_kind(events, "detect") if e["chosen"] == chosen]
        assert kept["detector"]["distances"] == own and len(own) == 3 - chosen


def test_leaf_is_wsn_until_its_first_revisit():
    def network():
        return toys.network(lambda: toys.convolutional(dropout=0.3))

    wsn, silent, idle, eager = methods = [
        toys.build(Wsn, network),
        toys.build(Leaf, network, threshold=1e9),
        toys.build(LeafNoUpdate, network),
        toys.build(Leaf, network, threshold=0),
    ]
    for method in methods:
        toys.learn(method, 0, 1)  # the first distance only sets μ
        assert toys.same(toys.parameters(method), toys.parameters(wsn))
    chosen = toys.logits(wsn, 0)
    events = [toys.learn(method, 2) for method in methods]

    for method in (silent, idle):
        assert toys.same(toys.parameters(method), toys.parameters(wsn))
        assert torch.equal(toys.logits(method, 0), chosen)
    assert [len(toys.of_kind(seen, "revisit")) for seen in events] == [0, 0, 0, 1]
    assert not torch.equal(toys.logits(eager, 0), chosen)
    assert "never fired" in silent.notes()[0]
    assert eager.notes() == []


def test_the_distance_is_scipys():
    first, second = torch.randn(999) * (torch.rand(999) < 0.3), torch.randn(999) + 0.1
    assert leaf.wasserstein(first, second) == pytest.approx(wasserstein_distance(first, second))


def test_the_probe_gradient_is_zero_outside_its_mask():
    method = toys.build(Leaf)
    toys.learn(method, 0)
    mask, weights = method.state["masks"][0], method.network.weights
    inside = torch.cat([unpack(mask[name], weight).flatten() for name, weight in weights.items()])
    gradient = method.gradient_under(mask, 0)
    assert gradient[inside].any()
    assert not gradient[~inside].any()
    assert torch.equal(gradient, method.gradient_under(mask, 0))


@pytest.mark.parametrize("scale", [1e-4, 1, 1e3])
def test_the_detector_fires_where_worked_by_hand(scale):
    assert fired_after([scale * distance for distance in DISTANCES]) == [4, 6, 8, 9]


def test_the_detector_in_its_corners():
    assert fired_after([2.0] * 12) == []
    assert fired_after([0.0] * 4) == []
    assert fired_after([0.0, 0.0, 1.0, 1.0]) == [4]
    assert fired_after([4.0, 1.0, 1.0]) == [3]  # 0.75 + 0.6 on the lower sum
    assert fired_after([4.0, 1.0, 1.0], allowance=0.2) == []
    assert fired_after([1e-4 * d for d in DISTANCES], scale="raw", threshold=6) == []


def test_with_the_last_task_chosen_there_is_no_revisit():
    events = toys.learn(toys.build(LeafNoDetector, chosen_task=2), 0, 1, 2)
    assert toys.of_kind(events, "revisit") == []


@pytest.mark.parametrize("revisits", [0, 1, 3])
def test_the_control_makes_its_revisits_before_anything_new(revisits):
    method = toys.build(LeafControl, revisits=revisits)
    kinds = [[event["kind"] for event in toys.learn(method, task)] for task in range(3)]
    assert kinds == [["capacity"], ["revisit"] * revisits + ["capacity"], ["capacity"]]


def test_the_buffer_is_a_stratified_fraction():
    method = toys.build(Leaf, buffer_fraction=0.25)
    toys.learn(method, 0)
    assert method.state["buffer"]["train"]["y"].bincount().tolist() == [4, 4, 4]
    assert len(method.state["buffer"]["validation"]["y"]) == 12


def test_keep_if_better_undoes_a_revisit_that_did_not_help():
    method = toys.build(LeafNoDetector, keep_if_better=True, lr=0.01, epochs=8)
    toys.learn(method, 0)
    chosen = toys.logits(method, 0)
    [revisit] = toys.of_kind(toys.learn(method, 1), "revisit")
    assert (revisit["before"], revisit["kept"]) == (100, False)
    assert torch.equal(toys.logits(method, 0), chosen)


@pytest.mark.parametrize("tasks", [40, pytest.param(400, marks=pytest.mark.slow)])
def test_a_task_costs_the_same_however_many_came_before(tasks):
    method = toys.build(Wsn, lambda: toys.network(toys.dense, classes=[3] * tasks), epochs=1)
    operations, sizes = [], []
    for task in range(tasks):
        with toys.Operations() as seen:
            toys.learn(method, task)
        operations.append(len(seen.names))
        sizes.append(megabytes(method.state) * 2**20)
    assert len(set(operations[1:])) == 1  # the first may make constants that the process keeps
    assert set(torch.tensor(sizes).diff().tolist()) == {(72 * 40 + 40 * 24) / 8}
