import pytest

import clbench
from clbench.options import RunOptions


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


@pytest.mark.parametrize("method", [listing.name for listing in clbench.available("methods")])
def test_the_fast_protocol_is_the_same_for_every_method(method):
    values = resolved(method, protocol="fast")
    fixed = {"epochs": 10, "batch_size": 64, "schedule": "cosine", "keep": "best"}
    assert {key: values[key][0] for key in fixed} == fixed


@pytest.mark.parametrize("protocol", ["paper", "fast"])
@pytest.mark.parametrize("dataset", [listing.name for listing in clbench.available("datasets")])
def test_leaf_and_its_variants_train_as_wsn(dataset, protocol):
    def values(method):
        settings = clbench.show(method, dataset=dataset, protocol=protocol).settings
        return {(setting.key, setting.value) for setting in settings}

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
