from pathlib import Path

import pytest
import torch

import clbench
from clbench.data import from_tensors
from clbench.planning.request import RunOptions
from helpers import METHODS


def resolved(method, **options):
    settings = clbench.show(method, dataset="cifar100", **options).settings
    return {setting.key: (setting.value, setting.source) for setting in settings}


def test_flags_beat_the_file_which_beats_presets_and_defaults(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("[set]\nepochs = 7\nleaf.lr = 0.5\ngpm.energy = 0.9\n")
    values = resolved("leaf", config=config, set="lr=0.25")
    assert values["lr"] == (0.25, "--set")
    assert values["epochs"] == (7, "config file")
    assert values["capacity"] == (0.3, "LEAF's code")
    assert values["allowance"] == (0, "default")


def test_a_methods_own_key_beats_a_bare_one_in_either_order():
    for given in (["leaf.epochs=3", "epochs=4"], ["epochs=4", "leaf.epochs=3"]):
        assert resolved("leaf", set=given)["epochs"][0] == 3


@pytest.mark.parametrize("method", METHODS)
def test_the_fast_protocol_is_the_same_for_every_method(method):
    values = resolved(method, protocol="fast")
    fixed = {"epochs": 10, "batch_size": 64, "schedule": "cosine", "keep": "best"}
    assert {key: values[key][0] for key in fixed} == fixed


@pytest.mark.parametrize("protocol", ["paper", "fast"])
@pytest.mark.parametrize("dataset", [listing.name for listing in clbench.available("datasets")])
def test_leaf_and_its_variants_train_as_wsn(dataset, protocol):
    def values(method):
        settings = clbench.show(method, dataset=dataset, protocol=protocol).settings
        return {(setting.key, str(setting.value)) for setting in settings}

    for variant in ("leaf", "leaf_ncd", "leaf_nu", "leaf_control"):
        assert values("wsn") <= values(variant)


def test_a_config_file_as_people_save_it_equals_a_clean_one(tmp_path):
    clean, messy = tmp_path / "clean.toml", tmp_path / "messy.toml"
    clean.write_text('methods = ["wsn", "leaf"]\nchosen_task = 1\nprotocol = "fast"\n')
    text = 'Methods = "wsn, leaf,"\r\n\r\nchosen-task = "1"\r\nPROTOCOL = "Fast"\r\n'
    messy.write_text(text, encoding="utf-8-sig", newline="")
    first, second = (
        RunOptions.load(config=p).model_dump(exclude={"config"}) for p in (clean, messy)
    )
    assert first == second


@pytest.mark.parametrize(
    ("text", "cause"),
    [("seeds = ", "TOML"), ("seds = 2", "Did you mean 'seeds'?"), ("format = 2", "newer clbench")],
)
def test_a_bad_config_file_is_named(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(clbench.UsageError, match=r"bad\.toml") as refusal:
        RunOptions.load(config=tmp_path / "bad.toml")
    assert cause in str(refusal.value)


def test_seeds_on_the_command_line_replace_the_files_list(tmp_path):
    (tmp_path / "config.toml").write_text("seed_list = [7, 3, 7]")
    assert RunOptions.load(config=tmp_path / "config.toml").all_seeds == [7, 3]
    assert RunOptions.load(config=tmp_path / "config.toml", seeds=2).all_seeds == [0, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dataset = 5", "dataset=5 is refused: give names"),
        ("methods = [['wsn']]", "give names"),
        ("seeds = true", "give a number"),
        ("seed_list = [true]", "give a number"),
        ("[set]\nepochs = true", "epochs=True is refused: give a number"),
        ("seeds = 1\nSeeds = 2", "twice, as seeds and Seeds"),
        ("format = true", "no format number"),
        ("[set]\nlr = " + "[" * 5000 + "]" * 5000, "more than 20 deep"),
        ("[set]\nlr = " + "[" * 200 + "]" * 200, "more than 20 deep"),
        ("[set" + ".a" * 5000 + "]", "more than 20 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_a_value_of_the_wrong_kind_is_named(cli, text, cause):
    Path("bad.toml").write_text(text)
    outcome = cli("run", "--config", "bad.toml", "--dry-run")
    assert outcome.status == 2
    assert cause in outcome.err


@pytest.mark.parametrize("line", ["Format = 1", 'format = "1"'])
def test_the_format_can_be_spelled_like_any_option(tmp_path, line):
    (tmp_path / "config.toml").write_text(f"{line}\nseeds = 2")
    assert RunOptions.load(config=tmp_path / "config.toml").seeds == 2


def test_a_list_of_classes_is_one_order_and_a_list_of_orders_a_sweep(tmp_path):
    labels = [1, 2, 10, 100] * 5
    dataset = from_tensors(torch.rand(20, 8, 8), labels)

    def orders(value):
        settings = {"data.class_order": value}
        options = {"methods": "wsn", "seeds": 1, "dry_run": True, "out": tmp_path}
        runs = clbench.run(dataset=dataset, set=settings, **options).unfinished
        return [run.spec.overrides.get("data.class_order") for run in runs]

    assert orders([100, 10, 2, 1]) == ["100,10,2,1"]
    assert orders([[100, 10, 2, 1], "seed", "sorted"]) == ["100,10,2,1", "seed", None]


def test_a_short_run_is_short():
    assert resolved("leaf")["revisit_epochs"][0] == 100
    assert resolved("leaf", set="epochs=3")["revisit_epochs"] == (3, "epochs")
    assert resolved("leaf", set="epochs=300")["revisit_epochs"][0] == 100
    assert resolved("leaf", set=["epochs=3", "revisit_epochs=8"])["revisit_epochs"][0] == 8
    assert resolved("ada_qpacknet", set="epochs=2")["candidate_epochs"][0] == 2


def test_a_tie_goes_to_the_lower_loss_where_no_paper_says_otherwise():
    def tie_break(dataset):
        settings = clbench.show("finetune", dataset=dataset).settings
        return next(setting.value for setting in settings if setting.key == "tie_break")

    own = from_tensors(torch.rand(20, 8, 8), [0, 1] * 10)
    assert [*map(tie_break, ["cifar100", "fashion_mnist", own])] == ["earlier", "loss", "loss"]


@pytest.mark.parametrize(
    "dataset", ["cifar100_sc", "miniimagenet", "tinyimagenet", "five_datasets"]
)
@pytest.mark.parametrize("method", ["gpm", "trgp", "cuber", "agem", "spg", "multitask"])
def test_fast_takes_the_rates_that_were_tuned_for_ten_epochs(method, dataset):
    settings = clbench.show(method, dataset=dataset, protocol="fast").settings
    rate = next(setting.value for setting in settings if setting.key == "lr")
    on_cifar = resolved(method, protocol="fast")["lr"][0]
    assert rate == (0.01 if (dataset, on_cifar) == ("cifar100_sc", 0.1) else on_cifar)
