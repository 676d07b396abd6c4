"""Batch norm's stored statistics, with which a prediction does not depend on its batch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import clbench
import toys
from backbones.short_runs import EASY, finished, logits, patterns
from clbench.kit import fit, masked
from clbench_methods.wsn import Wsn


def noisy_before_its_norm():
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(72, 5), nn.BatchNorm1d(5))


def moments(network, x, weight):
    inputs = (x.flatten(1) / 255 - 0.5) / 0.25
    outputs = F.linear(inputs, weight, network.trunk[2].bias)
    return torch.stack([outputs.mean(0), outputs.var(0)])


def test_they_are_the_training_images_moments_under_the_final_mask_with_no_dropout():
    method = toys.build(Wsn, lambda: toys.network(noisy_before_its_norm, per_task_norm=True))
    toys.learn(method, 0, 1)
    [statistics] = method.network.statistics.buffers()
    for task_id in (0, 1):
        weights = masked(method.network.weights, method.state["masks"][task_id])
        expected = moments(method.network, toys.task(task_id).train.x, weights["2.weight"])
        assert_close(statistics[task_id], expected.detach())


def test_a_batch_that_mixes_tasks_gets_each_images_own():
    network = toys.network(per_task_norm=True)
    for index in (0, 1):
        fit(network, toys.task(index), clbench.Training(epochs=1))
    x, task_ids = toys.task(0).train.x[:5], torch.tensor([1, 0, 0, 1, 0])
    alone = [network.features(image[None], int(t)) for image, t in zip(x, task_ids, strict=True)]
    assert_close(network.features(x, task_ids), torch.cat(alone))


class OwnLoop(clbench.Method):
    def learn(self, task):
        optimizer = torch.optim.Adam(self.network.parameters(), 0.01)
        with self.training(task):
            for x, y in task.train.training_batches(6):
                optimizer.zero_grad()
                F.cross_entropy(self.network(x, task.index), y).backward()
                optimizer.step()

    def training(self, task):
        return self.network.fitting([task.index])


class OwnLoopWhileProbing(OwnLoop):
    def training(self, task):
        return self.network.probing(dropout=True)


@pytest.mark.parametrize("method", [OwnLoop, OwnLoopWhileProbing])
def test_a_method_with_its_own_loop_gets_them_too(method):
    run = finished([method], "small_cnn")
    train = run.load(1).train.x
    with run.method.network.probing():
        with_the_batchs = run.model.predict(train, 1)
    assert_close(run.model.predict(train, 1), with_the_batchs, atol=0.1, rtol=0.1)


@pytest.mark.parametrize(
    ("dataset", "backbone", "norm"),
    [
        ("cifar100", None, "batch"),
        ("five_datasets", None, "batch"),
        ("digits", "small_cnn", "per_task"),
        ([EASY], None, "per_task"),
    ],
)
def test_test_images_inform_each_other_only_where_a_paper_asks(dataset, backbone, norm):
    settings = clbench.show("wsn", dataset=dataset, backbone=backbone).settings
    assert {setting.key: setting.value for setting in settings}["backbone.norm"] == norm


def test_with_the_same_weights_they_score_as_the_batchs_do():
    run = finished("wsn", "small_cnn", {"backbone.norm": "batch", "epochs": 4})
    before = logits(run, 0)
    run.make_independent_of_the_batch()
    assert torch.equal(logits(run, 0, 1).argmax(1), before.argmax(1))


@pytest.mark.parametrize("method", ["leaf", "cuber", "ada_qpacknet"])
def test_a_model_scored_by_the_batch_is_kept_independent_of_it(method, tmp_path):
    settings = {"backbone.norm": "batch", "epochs": 4, "batch_size": 6}
    options = {"dataset": EASY, "backbone": "small_cnn", "seeds": 1, "set": settings}
    (run,) = clbench.run(methods=method, keep_model=True, out=tmp_path, **options).results
    model = clbench.load_model(next(tmp_path.rglob("model.safetensors")))
    pixels, labels = patterns(32, 2)
    images, labels = torch.tensor(pixels[:64]).permute(0, 3, 1, 2), torch.tensor(labels[:64])

    mixed = model.predict(images, 0)
    assert_close(model.predict(images[:32], 0), mixed[:32], atol=1e-4, rtol=1e-4)  # one class
    assert_close(model.predict(images[:1], 0), mixed[:1], atol=1e-4, rtol=1e-4)
    accuracy = 100 * (mixed.argmax(1) == labels).float().mean()
    assert accuracy == pytest.approx(run.accuracy[-1][0], abs=2)
