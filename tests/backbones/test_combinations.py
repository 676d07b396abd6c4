"""Any method goes with any benchmark, protocol and built-in backbone."""

import pytest
import torch

import clbench
from backbones.short_runs import (
    FORGET_FREE,
    METHODS,
    assert_keeps_old_logits,
    built_in,
    finished,
    logits,
    started,
)
from clbench.planning import registry

QUICK = ("mlp", "small_cnn")
LARGE = ("resnet18_full", "resnet32")
BACKBONES = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name in built_in("backbones")
    if name not in ("timm", *LARGE)
]
NO_PUBLISHED_SCHEDULE = ("digits", "cub200", "imagenet_r")
TRAIN_THE_TRUNK = [m for m in built_in("methods") if not registry.method(m).cls.freezes_backbone]
PER_TASK = {"backbone.norm": "per_task"}
# TinyNet's first gradients are faint under a mask, and beside CUBER's penalty.
SLOW_STARTERS = ("cuber", "wsn", "leaf", "leaf_control", "leaf_ncd", "leaf_nu")
ADJUSTED = {(method, "tinynet"): {"epochs": 12} for method in SLOW_STARTERS}


@pytest.mark.parametrize("protocol", ["paper", "fast"])
@pytest.mark.parametrize("dataset", built_in("datasets"))
def test_every_method_has_settings(dataset, protocol):
    for method in METHODS:
        settings = clbench.show(method, dataset=dataset, protocol=protocol).settings
        (epochs,) = (setting for setting in settings if setting.key == "epochs")
        if protocol == "fast":
            assert epochs.value == 10, method
        elif dataset not in NO_PUBLISHED_SCHEDULE and "mnist" not in dataset:
            assert epochs.source != "default", method


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_on_every_backbone(method, backbone):
    run = finished(method, backbone, {"epochs": 3} | ADJUSTED.get((method, backbone), {}))
    assert run.history.accuracy[-1][-1] > 75


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "backbone"),
    [
        *((name, "resnet18") for name in TRAIN_THE_TRUNK if name not in METHODS),
        *((name, backbone) for name in ("finetune", "wsn") for backbone in LARGE),
    ],
)
def test_methods_learn_on_residual_networks(method, backbone):
    scenario = registry.method(method).cls.scenarios[0]
    run = finished(method, backbone, {"epochs": 5}, scenario=scenario)
    assert run.history.accuracy[-1][-1] > 75


@pytest.mark.parametrize("method", METHODS)
def test_per_task_statistics_make_predictions_independent_of_the_batch(method):
    run = finished(method, "small_cnn", PER_TASK)
    for task in range(2):
        whole = logits(run, task)
        for batch in (1, 7):
            torch.testing.assert_close(logits(run, task, batch), whole, atol=1e-4, rtol=1e-4)
            assert torch.equal(logits(run, task, batch).argmax(1), whole.argmax(1))
    for first, second in run.method.network.statistics.buffers():
        assert not torch.equal(first, second)


def test_batch_statistics_do_not():
    run = finished("finetune", "small_cnn", {"backbone.norm": "batch"})
    assert not torch.allclose(logits(run, 1, 8), logits(run, 1), atol=1e-2)


@pytest.mark.parametrize(
    "backbone", ["small_cnn", pytest.param("resnet18", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("method", FORGET_FREE)
def test_forget_free_methods_keep_old_logits_under_running_statistics(method, backbone):
    # LEAF may change its chosen task, so that is the other one.
    assert_keeps_old_logits(started(method, backbone, PER_TASK, chosen_task=1))


def test_fine_tuning_does_not():
    with pytest.raises(AssertionError):
        assert_keeps_old_logits(started("finetune", "small_cnn", PER_TASK))
