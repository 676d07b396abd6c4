import random

import pytest
import torch

import toys
from clbench import UsageError
from clbench.kit import Buffer


def test_a_reservoir_holds_every_example_with_the_same_chance():
    random.seed(0)
    held = torch.zeros(20)
    for _ in range(1000):
        buffer = Buffer({}, 5)
        for batch in torch.arange(20).split(8):
            buffer.offer(y=batch, twice=2 * batch)
        assert len(buffer["y"].unique()) == 5
        assert torch.equal(buffer["twice"], 2 * buffer["y"])
        held[buffer["y"]] += 1
    assert held.tolist() == pytest.approx([250] * 20, abs=55)  # four deviations


def test_only_what_was_offered_is_drawn():
    buffer = Buffer({}, 100)
    buffer.offer(y=torch.tensor([7, 8, 9]))
    assert sorted(buffer.draw(10)["y"].tolist()) == [7, 8, 9]


@pytest.mark.parametrize("scenario", ["domain", "class"])
def test_balancing_gives_each_class_of_each_task_a_share(scenario):
    buffer = Buffer({}, 20)
    for index, share in enumerate([6, 3, 2]):
        buffer.balance(toys.task(index, scenario=scenario))
        _, counts = (buffer["task"] * 100 + buffer["y"]).unique(return_counts=True)
        assert counts.tolist() == [share] * (3 * index + 3)


def test_a_memory_too_small_for_its_classes_is_refused():
    with pytest.raises(UsageError, match="cannot hold each of 3 classes"):
        Buffer({}, 2).balance(toys.task(0))
