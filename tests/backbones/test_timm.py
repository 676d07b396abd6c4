"""timm models as trunks. Their weights are random or come from a file that the test writes."""

import socket

import huggingface_hub.constants
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import clbench
from backbones.short_runs import (
    METHODS,
    RANDOM_TIMM,
    assert_keeps_old_logits,
    finished,
    logits,
    started,
)
from clbench.backbones.timm_models import Timm

RESNET, VIT = "timm/test_resnet", "timm/test_vit"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts new weights for test_resnet in an empty cache of the Hub, which cannot be reached."""

    def refuse(*arguments, **keywords):
        raise ConnectionError("the Hub does not answer")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub" / "models--timm--test_resnet.r160_in1k"

    def publish(revision="1" * 40):
        weights = timm.create_model("test_resnet").state_dict()
        weights["bn1.running_mean"].normal_()
        for folder in ("refs", f"snapshots/{revision}"):
            (repository / folder).mkdir(parents=True, exist_ok=True)
        (repository / "refs" / "main").write_text(revision)
        save_file(weights, repository / "snapshots" / revision / "model.safetensors")
        return weights

    return publish


@pytest.mark.parametrize(
    "backbone",
    [
        RESNET,
        VIT,
        *(
            pytest.param(f"timm/{name}", marks=pytest.mark.slow)
            for name in ("resnet18", "vit_tiny_patch16_224", "test_efficientnet", "test_convnext")
        ),
    ],
)
def test_wsn_keeps_old_logits(backbone):
    assert_keeps_old_logits(started("wsn", backbone, RANDOM_TIMM))


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [RESNET, VIT])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_runs_and_predicts_single_images(method, backbone):
    run = finished(method, backbone, RANDOM_TIMM)
    torch.testing.assert_close(logits(run, 0, 1), logits(run, 0), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "side", "mean", "std"),
    [
        ("resnet10t", 176, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ("test_vit", 160, [0.5] * 3, [0.5] * 3),
    ],
)
def test_grey_images_get_the_models_own_size_and_normalisation(name, side, mean, std):
    run = started("finetune", f"timm/{name}", {"backbone.pretrained": False}, "digits")
    inputs = []
    run.method.network.trunk.register_forward_pre_hook(lambda _, given: inputs.extend(given))
    run.model.predict(torch.full((1, 1, 8, 8), 255, dtype=torch.uint8), 0)
    white = (1 - torch.tensor(mean)) / torch.tensor(std)
    torch.testing.assert_close(inputs[0], white[None, :, None, None].expand(1, 3, side, side))


def test_each_task_starts_from_the_pretrained_statistics(publish):
    published = publish()
    run = started("wsn", RESNET, {"backbone.image_size": 32})
    network = run.method.network
    assert torch.equal(network.weights["conv1.0.weight"], published["conv1.0.weight"])
    means = [statistics[1, 0] for statistics in network.statistics.buffers()]
    run.advance()
    assert any(torch.equal(mean, published["bn1.running_mean"]) for mean in means)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--backbone timm/resnet188", "Did you mean 'resnet18'"),
        ("--backbone timm/resnet18.no_such_tag", "no_such_tag"),
        ("--backbone timm", "timm/NAME"),
        ("--backbone timm/test_vit --set backbone.image_size=8", "cannot take images"),
        ("--backbone timm/test_efficientnet --methods wsn,gpm", "conv_dw, which is a grouped"),
    ],
)
def test_a_misfit_is_refused_before_training(cli, tmp_path, arguments, cause):
    status, _, message = cli("run", "--set", "backbone.pretrained=false", *arguments.split())
    assert status == 2
    assert cause in message
    assert not list(tmp_path.rglob("result.json"))


def test_weights_that_cannot_be_had_point_to_random_ones(cli, publish):
    status, _, message = cli("run", "--backbone", RESNET)
    assert status == 2
    assert "--set backbone.pretrained=false" in message


def test_runs_on_other_weights_are_other_runs(publish, tmp_path):
    settings = {"backbone.image_size": 32, "epochs": 1}
    options = {"methods": "finetune", "backbone": RESNET, "tasks": 1, "set": settings}
    for seed, revision in enumerate("12"):
        publish(revision * 40)
        clbench.run(seed_list=[seed], out=tmp_path, **options)
    rows = clbench.report(tmp_path).leaderboard
    assert list(rows.seeds) == [1, 1]
    assert rows.variant.str.contains("weights=").all()


def test_cached_weights_need_no_hub(publish, monkeypatch):
    publish()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: asked.append(address) or [])
    assert finished("independent", RESNET, {"backbone.image_size": 32}).learned == 2
    assert asked == []


def test_a_plugins_own_loaded_weights_identify_its_runs(tmp_path):
    class Loaded(clbench.Backbone):
        def build(self, shape):
            first = torch.nn.Linear(64, 4)
            if (tmp_path / "weights").exists():
                first.load_state_dict(torch.load(tmp_path / "weights"))
            return clbench.Trunk(torch.nn.Sequential(first, torch.nn.Linear(4, 4)))

    def digest():
        return Loaded(Loaded.Options()).weights_digest((1, 8, 8), download=False)

    assert digest() is None
    digests = []
    for _ in range(2):
        torch.save(torch.nn.Linear(64, 4).state_dict(), tmp_path / "weights")
        digests += [digest(), digest()]
    assert digests[0] == digests[1] != digests[2] == digests[3]


def shown(method, **options):
    return {s.key: s.value for s in clbench.show(method, **options).settings}


@pytest.mark.parametrize("protocol", ["paper", "fast"])
def test_a_pretrained_backbone_gets_a_rate_that_does_not_erase_it(cli, protocol):
    for method in [*set(METHODS) - {"supsup"}, clbench.new_method("mine")]:
        options = {"dataset": "cifar100", "protocol": protocol, "backbone": VIT}
        pretrained = shown(method, **options)
        from_scratch = shown(method, set="backbone.pretrained=false", **options)
        assert pretrained["lr"] <= from_scratch["lr"] / 3, method
    assert shown("leaf", backbone=VIT)["capacity"] == 0.9


def test_a_folders_images_are_imported_at_the_backbones_size(tmp_path):
    for path in (tmp_path / name / f"{index}.png" for name in "ab" for index in range(3)):
        path.parent.mkdir(exist_ok=True)
        Image.effect_noise((40, 40), 50).save(path)

    def size(**options):
        return shown("finetune", dataset=tmp_path, **options)["data.image_size"]

    assert size() == 32
    assert size(backbone=VIT) == 168
    assert size(backbone=VIT, set="backbone.image_size=48") == 50
    assert size(backbone=VIT, set="data.image_size=64") == 64


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_pretrained_backbone_gets_the_centre_of_a_photograph(tmp_path, publish, pretrained):
    publish()
    for level in range(6):
        image = Image.new("L", (120, 40), 255)
        image.paste(level, (30, 0, 90, 40))
        (tmp_path / "wide" / "ab"[level % 2]).mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "wide" / "ab"[level % 2] / f"{level}.png")
    settings = {"backbone.pretrained": pretrained, "backbone.image_size": 32}
    run = started("finetune", RESNET, settings, tmp_path / "wide")
    assert (run.load(0).train.x.max() < 6) == pretrained


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_nfnet"])
def test_a_pretrained_model_gives_the_features_of_timms_own(name, tmp_path, monkeypatch):
    own = timm.create_model(name).eval()
    save_file(own.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(Timm, "_local_weights", lambda _: str(tmp_path / "model.safetensors"))
    trunk, x = Timm(Timm.Options(), name).build((3, 160, 160)), torch.randn(1, 3, 160, 160)
    own.reset_classifier(0)
    assert torch.equal(trunk.module.eval()(x), own(x))
