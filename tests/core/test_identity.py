"""One declaration says what identifies a run, and what sets a row or a table apart."""

import json

import pytest

import clbench
from clbench.core.identity import FIELDS, RunSpec
from clbench.planning.request import RunOptions
from reporting.made_up import result, stored


def test_every_field_is_declared_and_its_option_exists():
    assert {*FIELDS, "overrides"} == RunSpec.model_fields.keys()
    assert {field.option for field in FIELDS.values()} - {None} <= RunOptions.model_fields.keys()


@pytest.mark.parametrize("name", sorted(FIELDS.keys() - {"tasks"}))
def test_a_field_sets_apart_what_it_declares(name):
    first = result()
    is_number = name in ("seed", "chosen_task") or name.endswith("version")
    second = first.model_copy(update={name: 2 if is_number else "another"})
    same = [getattr(first, key) == getattr(second, key) for key in ("identity", "group", "table")]
    expected = {"run": [False, True, True], "row": [False, False, True], "table": [False] * 3}
    assert same == expected[FIELDS[name].level]


def test_a_record_with_an_unknown_field_is_never_pooled(tmp_path):
    stored(tmp_path, [result(seed=seed) for seed in range(3)])
    path = next(tmp_path.rglob("seed2/result.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"label_noise": 0.2}))
    rows = clbench.report(tmp_path).leaderboard
    assert dict(zip(rows.variant, rows.seeds, strict=True)) == {"": 2, "label_noise=0.2": 1}


def test_a_star_import_gives_the_public_names():
    names = {}
    exec("from clbench import *", names)
    assert (names["run"], names["Method"]) == (clbench.run, clbench.Method)
