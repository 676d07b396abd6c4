from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import toys
from clbench import RunError
from clbench.kit import evaluate, unpack
from clbench.storage.checkpoint import leaves
from clbench_methods import ada_qpacknet as ada
from clbench_methods.ada_qpacknet import AdaQPackNet


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def test_packing_by_hand():
    words = integers(0)
    ada.write(words, integers(5), integers(0))
    ada.write(words, integers(9), integers(3))
    assert words.item() == 77
    assert [ada.read(words, integers(0), 3).item(), ada.read(words, integers(3), 4).item()] == [
        5,
        9,
    ]


def test_packing_round_trips_up_to_bit_31():
    widths, words = [6, 1, 6, 5, 2, 6, 6], torch.zeros(200, dtype=torch.int32)
    indices = [torch.randint(2**bits, (200,), dtype=torch.int32) for bits in widths]
    offsets = [torch.full((200,), sum(widths[:i]), dtype=torch.uint8) for i in range(7)]
    for values, offset in zip(indices, offsets, strict=True):
        ada.write(words, values, offset)
    assert (words < 0).any()
    for values, offset, bits in zip(indices, offsets, widths, strict=True):
        assert torch.equal(ada.read(words, offset, bits), values)


@pytest.mark.parametrize("count", [2, 8, 64])
@pytest.mark.parametrize("tied", [False, True])
def test_k_means_equals_a_plain_lloyd_iteration(tied, count):
    values = torch.randn(500, dtype=torch.float64)
    values = (values.relu() if tied else values).sort().values  # half at 0 leaves clusters empty
    points = values.numpy()
    centroids = points[((np.arange(count) + 0.5) / count * 500).astype(int)]
    for _ in range(100):
        distances = abs(points[:, None] - centroids)
        last_of_equals = np.searchsorted(centroids, centroids, side="right") - 1
        owner = distances.argmin(1)
        owner = np.where(points > centroids[owner], last_of_equals[owner], owner)
        members = [points[owner == j] for j in range(count)]
        centroids = np.sort([m.mean() if len(m) else centroids[j] for j, m in enumerate(members)])
    assert_close(ada.k_means(values, count), torch.tensor(centroids))


def test_few_distinct_values_are_their_own_codebook():
    assert ada.k_means(torch.tensor([1.0, 1.0, 2.0, 5.0]), 4).tolist() == [1, 2, 5]


@pytest.mark.parametrize(
    ("accuracies", "width"),
    [([80, 79.5, 78.5, 70, 79, 80], 4), ([78, 80, 80, 80, 80, 80], 6), ([85] * 6, 1)],
)
def test_the_width_is_the_last_before_the_first_failure(accuracies, width):
    chosen = ada.narrowest_width(lambda bits: accuracies[6 - bits], 80, AdaQPackNet.Options())
    assert chosen == width


def test_a_ticket_drops_its_share_of_the_eligible_slots_only():
    eligible = torch.arange(300).view(20, 15) % 3 > 0
    ticket = ada.draw_ticket(eligible, AdaQPackNet.Options(min_drop=0.333, max_drop=0.333))
    assert ticket.sum() == 200 - 66
    assert not (ticket & ~eligible).any()


def test_the_fittest_ticket_is_trained_quantised_and_scored_from_the_store():
    method = toys.build(AdaQPackNet, lr=0.01, weight_decay=1e-3, tolerance=0, max_bits=3)
    events = toys.learn(method, 0)
    candidates, [packed] = toys.of_kind(events, "candidate"), toys.of_kind(events, "packed")
    stored, kept = method.state["tasks"][0], 0
    for name, weight in method.network.weights.items():
        mask, book = unpack(stored["mask"][name], weight), stored["codebooks"][name]
        nearest = book[(weight[..., None] - book).abs().argmin(-1)]
        assert len(book) <= 2 ** stored["bits"]
        assert not weight[~mask].any()
        assert torch.equal(method.decoded(0)[name], nearest * mask)
        kept += int(mask.sum())

    assert len(candidates) == 4
    fittest = max(candidates, key=lambda c: 0.8 * c["accuracy"] / 100 + 0.2 * c["sparsity"])
    assert fittest["sparsity"] == pytest.approx(1 - kept / 1068)
    assert packed["after"] == evaluate(method.predict, toys.task(0).validation, 0).accuracy
    assert packed["slots"] == pytest.approx(stored["bits"] * kept / (32 * 1068))
    extra = (1068 + 32 * 3 * 2 ** stored["bits"]) / (32 * 1068)
    assert packed["total"] == pytest.approx(packed["slots"] + extra)


def test_tasks_share_slots_until_a_layer_is_full():
    options = {"min_drop": 0, "max_drop": 0, "max_bits": 16, "tolerance": 0, "candidates": 1}
    method = toys.build(AdaQPackNet, lr=0.01, **options)
    toys.learn(method, 0)
    logits = toys.logits(method, 0)
    toys.learn(method, 1)
    assert torch.equal(toys.logits(method, 0), logits)
    assert {int(n) for bits in method.bits_used(2).values() for n in bits.unique()} == {32}
    assert "max_bits" in method.notes()[0]

    before = deepcopy(method.state)
    with pytest.raises(RunError, match="the layer conv is full"):
        toys.learn(method, 2)
    assert_close(list(leaves(method.state)), list(leaves(before)), atol=0, rtol=0)
