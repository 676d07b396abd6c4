"""Each method's first losses on `digits`, which change only when its mathematics or draws do.

Such a change makes stored runs stale. Raise the version of what it touches, train those reference
runs again, and then rewrite the pins with `python tests/methods/test_pinned_numbers.py`.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import clbench

PINS = Path(__file__).with_name("pinned_losses.json")
# Short enough that training cannot magnify rounding, and given here so that no preset moves a pin.
COMMON = {"epochs": 2, "batch_size": 64, "monitor": "loss", "backbone.norm": "batch"}
ADAM, SGD = {"optimizer": "adam", "lr": 0.002}, {"optimizer": "sgd", "lr": 0.1}
LEAF = ADAM | {"revisit_epochs": 1, "threshold": 0}
GPM = SGD | {"energy": 0.6, "energy_step": 0.3}
SETTINGS = {
    "ada_qpacknet": ADAM | {"candidates": 2},
    "agem": SGD,
    "cuber": GPM | {"trust_threshold": 0, "agreement": -1},
    "finetune": ADAM,
    "gpm": GPM,
    "independent": ADAM,
    "leaf": LEAF,
    "leaf_control": LEAF,
    "leaf_ncd": LEAF,
    "leaf_nu": LEAF,
    "multitask": SGD,
    "spg": SGD,
    "supsup": ADAM,
    "trgp": GPM | {"trust_threshold": 0},
    "wsn": ADAM,
}
# Rounding can give a mask's last place to another weight. That moves a loss by up to 0.002 on the
# MLP, and too far to pin behind batch norm.
LEARN_MASKS = {"leaf", "leaf_control", "leaf_ncd", "leaf_nu", "supsup", "wsn"}
CASES = [
    (method, backbone)
    for method in SETTINGS
    for backbone in (["mlp"] if method in LEARN_MASKS else ["mlp", "small_cnn"])
]


def losses(method, backbone, out):
    """Each epoch's training and validation loss, over the first three tasks."""
    (run,) = clbench.run(
        methods=method,
        backbone=backbone,
        set=COMMON | SETTINGS[method],
        seeds=1,
        tasks=3,
        device="cpu",
        out=out,
    ).results
    return [loss for curve in run.curves for loss in curve.loss + curve.validation_loss]


@pytest.mark.parametrize(("method", "backbone"), CASES)
def test_the_first_losses_are_the_pinned_ones(method, backbone, tmp_path):
    pinned = json.loads(PINS.read_text(encoding="utf-8"))[f"{method} on {backbone}"]
    rounding = 0.006 if method in LEARN_MASKS else 0.001
    assert losses(method, backbone, tmp_path) == pytest.approx(pinned, abs=rounding)


if __name__ == "__main__":
    with TemporaryDirectory() as out:
        lines = [
            f' "{method} on {backbone}": {losses(method, backbone, out)}'
            for method, backbone in CASES
        ]
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
