"""Runs on a frozen backbone: what the cache serves, what a method sees, and what is stored."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import clbench
import toys
from clbench import UsageError
from clbench.commands.check.patterns import Patterns
from clbench.commands.check.small_transformer import SmallTransformer
from clbench.commands.check.trial import trained
from clbench.engine.task_loop import Run
from clbench.planning import registry
from clbench.storage import checkpoint
from helpers import planned_jobs

ON_SMALL_VIT = {
    "dataset": Patterns,
    "backbone": SmallTransformer,
    "scenario": "class",
    "seed_list": [0],
}
RANDOM_TIMM = {"backbone.pretrained": False, "backbone.frozen": True, "backbone.image_size": 32}
TAKE_FROZEN = [
    (found.name, scenario)
    for found in registry.METHODS.all()
    if found.cls.takes_frozen_backbone
    for scenario in found.cls.scenarios
]


class WithBias(SmallTransformer):
    def build(self, shape):
        return replace(super().build(shape), head_bias=True)


@pytest.fixture
def job(tmp_path):
    def job(**options):
        places = {"out": tmp_path / "out", "data_dir": tmp_path / "cache", "device": "cpu"}
        places["prepare"] = True
        (planned,) = planned_jobs(**{"methods": "simplecil"} | ON_SMALL_VIT | places | options)
        return planned

    return job


def extracts(job):
    run = Run(job)
    run.load(0)
    return run.history.extraction_seconds > 0


@pytest.mark.parametrize("scenario", ["task", "class"])
@pytest.mark.parametrize("backbone", ["timm/test_vit", "timm/test_resnet"])
def test_a_method_gets_its_own_tasks_direct_features_cold_or_warm(job, backbone, scenario):
    planned = job(backbone=backbone, scenario=scenario, set=RANDOM_TIMM)
    cold, warm = Run(planned), Run(planned)
    first, again = cold.load(1), warm.load(1)

    images = torch.tensor(cold.benchmark.load(0, 1).train.pixels).permute(0, 3, 1, 2)
    assert_close(first.train.x, warm.model.encoder.features(images, 1))
    assert torch.equal(again.train.x, first.train.x)
    assert again.train.x.untyped_storage().nbytes() == again.train.x.nbytes
    assert cold.history.extraction_seconds > warm.history.extraction_seconds == 0


@pytest.mark.parametrize(
    "change",
    [
        {"seed_list": [1]},  # which draws other weights
        {"precision": "bf16"},
        {"backbone": "timm/test_vit2"},
        {"set": {"backbone.image_size": 48}},
        {"set": {"backbone.resize": 40}},
        {"set": {"backbone.interpolation": "bicubic"}},
        {"set": {"backbone.normalisation": "off"}},
        {"set": {"data.other_tests": True}},
    ],
    ids=str,
)
def test_a_change_to_any_part_of_the_key_misses(job, change):
    usual = {"backbone": "timm/test_vit", "set": RANDOM_TIMM}
    changed = usual | change | {"set": RANDOM_TIMM | change.get("set", {})}
    assert [extracts(job(**each)) for each in (usual, usual, changed)] == [True, False, True]


def test_features_do_not_depend_on_which_command_extracted_them(job, tmp_path):
    usual = {"dataset": "digits", "set": {"data.classes": "0-3"}}
    Run(job(**usual | {"set": {"data.classes": "1,5", "data.tasks": 1}})).load(0)
    mixed, direct = Run(job(**usual)), Run(job(**usual, data_dir=tmp_path / "other"))
    assert torch.equal(mixed.load(0).train.x, direct.load(0).train.x)


@pytest.mark.parametrize("method", ["simplecil", "dualprompt"])
def test_a_transformer_can_ask_for_heads_with_a_bias(job, method):
    run = trained(job(methods=method, backbone=WithBias, tasks=1))
    assert run.history.accuracy[0][0] > 80


def test_one_extraction_serves_every_method_seed_scenario_and_class_order(tmp_path):
    options = {"backbone": SmallTransformer, "out": tmp_path, "data_dir": tmp_path}
    first = clbench.run(methods="simplecil", seeds=1, scenario="class", **options)
    assert "of extracting features" in str(first)

    others = {"data.class_order": "seed", "data.tasks": 2, "data.validation": 0.3}
    later = clbench.run(methods="slda", seeds=2, scenario="domain", set=others, **options)
    assert [run.extraction_seconds for run in later.results] == [0, 0]
    assert "extracting" not in str(later)


@pytest.mark.parametrize(("method", "settings"), [("simplecil", {}), ("dualprompt", {"epochs": 1})])
def test_a_checkpoint_holds_no_trunk(job, method, settings):
    run = trained(job(methods=method, tasks=1, set=settings))
    assert {*run.snapshot()["network"]} == {"mean", "std", "heads.0.weight"}


def test_a_kept_model_classifies_images_as_its_run_scored_their_features(tmp_path):
    clbench.run(methods="fecam", keep_model=True, out=tmp_path, **ON_SMALL_VIT)
    (file,) = tmp_path.rglob("model.safetensors")
    model = clbench.load_model(file, backbone=SmallTransformer)
    pixels, labels = Patterns(Patterns.Options(), tmp_path).load(0, 2).test
    assert model.classify(pixels.transpose(0, 3, 1, 2)) == [str(6 + label) for label in labels]
    assert checkpoint.megabytes(checkpoint.load(file, torch.device("cpu"))) < 0.1


@pytest.mark.parametrize(("method", "scenario"), TAKE_FROZEN)
def test_a_classic_method_trains_a_head_on_the_features(job, method, scenario):
    settings = {"backbone.frozen": True, "epochs": 6, "lr": 0.05, "batch_size": 16}
    run = trained(job(methods=method, scenario=scenario, tasks=2, set=settings))
    assert max(run.history.accuracy[-1]) > 80


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "mlp"}, "not pretrained. Try --backbone timm/vit_base"),
        (
            {"dataset": "digits", "set": {"backbone.normalisation": "benchmark"}},
            "count of channels",
        ),
        ({"methods": "wsn", "scenario": "task", "set": RANDOM_TIMM}, "wsn does not fit a frozen"),
        ({"methods": "l2p", "set": RANDOM_TIMM}, "is a ResNet.*would do is --backbone timm/vit_"),
    ],
)
def test_a_backbone_that_a_method_cannot_use_is_refused_before_training(tmp_path, options, message):
    usual = ON_SMALL_VIT | {"methods": "simplecil", "backbone": "timm/test_resnet"}
    with pytest.raises(UsageError, match=message):
        clbench.run(out=tmp_path, **usual | options)
    assert not [*tmp_path.rglob("*.json")]


def test_a_trunk_that_uses_each_batchs_statistics_cannot_be_frozen():
    with pytest.raises(UsageError, match="cannot be frozen"):
        toys.network(lambda: torch.nn.BatchNorm2d(2, track_running_stats=False), frozen=True)


@pytest.mark.parametrize(("interpolation", "mode"), [("bilinear", "F"), ("bicubic", "L")])
@pytest.mark.parametrize("resize", [None, 37])
def test_resizing_is_pillows_of_floats_or_of_bytes(job, interpolation, mode, resize):
    chosen = {"interpolation": interpolation, "resize": resize, "normalisation": "off"}
    settings = RANDOM_TIMM | {f"backbone.{key}": value for key, value in chosen.items()}
    encoder = Run(job(backbone="timm/test_vit", set=settings)).model.encoder
    pixels = np.random.RandomState(0).randint(256, size=(3, 8, 8), dtype=np.uint8)

    side, kernel = resize or 32, Image.Resampling[interpolation.upper()]
    edge = round((side - 32) / 2)
    channels = [Image.fromarray(one).convert(mode).resize((side, side), kernel) for one in pixels]
    expected = np.stack(channels)[:, edge : edge + 32, edge : edge + 32]
    x = torch.tensor(pixels[None], dtype=torch.float32, requires_grad=True)
    ours = 255 * encoder.normalised(x, 0)[0]

    errors = np.abs(ours.detach().numpy() - expected)
    assert errors.max() < 1.01
    assert (errors > 0.01).mean() < 0.002  # a tie may round the other way
    assert torch.autograd.grad(ours.sum(), x)[0].mean() > 1


def test_only_training_takes_random_mirrored_crops_of_at_least_the_area(job):
    settings = RANDOM_TIMM | {"backbone.crop_area": 0.5, "backbone.normalisation": "off"}
    network = Run(job(methods="l2p", backbone="timm/test_vit", set=settings)).method.network
    ramp = torch.linspace(0, 255, 64).expand(64, 64)
    x = torch.stack([ramp, ramp.T, ramp]).expand(400, -1, -1, -1)
    with network.probing(dropout=True):
        crops = network.normalised(x, 0)
    widths, heights = crops[:, 0, 0, -1] - crops[:, 0, 0, 0], crops[:, 1, -1, 0] - crops[:, 1, 0, 0]
    areas = widths.abs() * heights

    assert 0.47 < areas.min() < 0.5 < 0.9 < areas.max() <= 1
    assert 0.4 < (widths < 0).float().mean() < 0.6
    assert not network.normalised(x, 0).diff(dim=0).any()


def test_a_pretrained_model_defaults_to_its_own_tag_and_resizing():
    shown = clbench.show("simplecil", backbone="timm/vit_base_patch16_224").settings
    assert {s.key: s.value for s in shown if s.source == "the model"} == {
        "backbone.weights": "augreg2_in21k_ft_in1k",
        "backbone.resize": 248,
        "backbone.interpolation": "bicubic",
    }
