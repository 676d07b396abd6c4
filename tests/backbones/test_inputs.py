"""What reaches the network does not depend on file order, and is augmented only in training."""

from functools import partial

import numpy as np
import pytest
import torch

from backbones.short_runs import EASY, METHODS, SIDE, finished, logits, patterns, started
from clbench.data import from_tensors
from data.copies import class_folders


def test_class_sorted_and_shuffled_copies_give_the_same_result(tmp_path):
    by_class = {"train": patterns(10, 1), "test": patterns(32, 2)}
    shuffled = {}
    for split, (pixels, labels) in by_class.items():
        order = np.random.default_rng(0).permutation(len(labels))
        shuffled[split] = pixels[order], labels[order]
    copies = [
        from_tensors(*by_class["train"], *by_class["test"]),
        from_tensors(*shuffled["train"], *shuffled["test"]),
        class_folders(tmp_path, shuffled, "abcd"),
    ]
    sizes = [{}, {}, {"data.image_size": SIDE}]
    first, *others = map(partial(finished, "wsn", "small_cnn"), sizes, copies)
    for other in others:
        assert other.history.accuracy == first.history.accuracy
        assert torch.equal(logits(other, 1), logits(first, 1))
    labels = first.benchmark.load(0, 0).test.labels
    assert np.count_nonzero(np.diff(labels)) > 16  # batch statistics need the classes mixed


def test_all_methods_of_a_seed_get_one_split_and_one_initial_network():
    def given(method, seed=0):
        run = started(method, "mlp", seed=seed)
        task = run.load(1)
        return task.train.x, task.validation.x, *run.method.network.parameters()

    first = given("finetune")
    for method in METHODS:
        assert all(map(torch.equal, first, given(method))), method
    assert not any(map(torch.equal, first, given("finetune", seed=1)))


@pytest.mark.parametrize("method", METHODS)
def test_augmentation_never_touches_evaluation(method, monkeypatch):
    augmented = type("Augmented", (EASY,), {"crop_padding": 4, "flip": True})
    run = started(method, "mlp", dataset=augmented)
    stored = {
        image.tobytes()
        for task in range(2)
        for split in run.benchmark.load(0, task)
        for image in split.pixels
    }
    network, untouched = run.method.network, {True: [], False: []}
    features = network.features

    def watched(x, *arguments):
        images = x.permute(0, 2, 3, 1).numpy()
        untouched[network.training] += [image.tobytes() in stored for image in images]
        return features(x, *arguments)

    monkeypatch.setattr(network, "features", watched)
    while not run.finished:
        run.advance()
    assert set(untouched[False]) == {True}
    assert untouched[True].count(False) >= 60  # of at least 72 images in training steps
