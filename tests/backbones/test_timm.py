"""timm models as trunks. Their weights are random or come from a file that the test writes."""

import pytest
import timm
import torch

from backbones.short_runs import (
    METHODS,
    RANDOM_TIMM,
    assert_keeps_old_logits,
    finished,
    logits,
    started,
)

RESNET, VIT = "timm/test_resnet", "timm/test_vit"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The weights that timm takes for test_resnet's pretrained ones."""
    weights = timm.create_model("test_resnet").state_dict()
    weights["bn1.running_mean"].normal_()
    torch.save(weights, tmp_path / "weights.pth")
    registered = timm.models._registry._model_pretrained_cfgs["test_resnet"]
    monkeypatch.setattr(registered, "file", str(tmp_path / "weights.pth"))
    monkeypatch.setattr(registered, "hf_hub_id", None)
    return weights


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


def test_each_task_starts_from_the_pretrained_statistics(published):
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


def test_weights_that_cannot_be_had_point_to_random_ones(cli, tmp_path, published):
    (tmp_path / "weights.pth").unlink()
    status, _, message = cli("run", "--backbone", RESNET)
    assert status == 2
    assert "--set backbone.pretrained=false" in message
