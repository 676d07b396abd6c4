"""A method in the user's own file."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import clbench

QUICK = {"seeds": 1, "tasks": 2, "set": {"epochs": 1}}


@pytest.fixture
def mine(cli):
    assert cli("new-method", "mine").status == 0
    return Path("mine.py")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def planned_hash(method="mine.py"):
    (run,) = clbench.run(methods=method, seeds=1, dry_run=True).unfinished
    return run.spec.source_hash


def test_a_new_method_learns_and_forgets_less_than_finetuning(mine):
    results = clbench.run(methods="finetune,mine.py", seeds=5).results
    plain, own = ([run for run in results if run.method == name] for name in ("finetune", "mine"))

    assert (
        np.mean([run.accuracy[-1] for run in own]) > np.mean([r.accuracy[-1] for r in plain]) > 70
    )
    assert [event["task"] for event in own[0].events] == [0, 1, 2, 3, 4]


def test_new_method_never_overwrites(cli, mine):
    mine.write_text("my work")

    status, _, err = cli("new-method", "mine.py")

    assert status == 2 and "mine.py exists" in err
    assert mine.read_text() == "my work"


@pytest.mark.parametrize("name", ["My-Idea", "2step", "task", "none", "a folder/méthode.py"])
def test_any_reasonable_name_gives_a_method_of_that_name(cli, name):
    path = clbench.new_method(name)

    assert path == Path(name).with_suffix(".py")
    assert clbench.show(path).title.startswith(f"{path.stem.lower()} on digits")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("all", "another use"),
        ("random", "hide Python's module"),
        ("torch", "hide Python's module"),
        ("a,b", "cannot name a method"),
        ("", "cannot name a method"),
    ],
)
def test_a_name_that_would_not_work_is_refused(cli, name, words):
    status, _, err = cli("new-method", name)

    assert status == 2 and words in err
    assert not list(Path().iterdir())


def test_its_options_work_with_set_and_show(cli, mine):
    out = cli("show", "mine.py", "--set", "mine.strength=0.5").out
    (row,) = (line for line in out.splitlines() if line.startswith("strength"))
    assert row.split()[:5] == ["strength", "0.5", "--set", "How", "hard"]

    status, _, err = cli("run", "--methods", "mine.py", "--set", "strength=-1")
    assert status == 2 and "mine: strength='-1' is refused" in err

    options = QUICK | {"set": {"epochs": 2, "strength": [0, 100]}}
    free, held = clbench.run(methods=mine, **options).results
    assert (free.settings["strength"], held.settings["strength"]) == (0, 100)
    assert free.curves[0] == held.curves[0] and free.curves[1] != held.curves[1]


def test_an_edit_makes_a_new_run_and_keeps_the_old(mine):
    (first,) = clbench.run(methods=mine, **QUICK).results
    assert clbench.run(methods=mine, **QUICK).results == [first]

    edit(mine, '"learned"', '"changed"')
    (second,) = clbench.run(methods=mine, **QUICK).results

    assert second.events[0]["kind"] == "changed"
    stored = [json.loads(path.read_text()) for path in Path("results").rglob("result.json")]
    assert sorted(run["events"][0]["kind"] for run in stored) == ["changed", "learned"]


def test_the_files_that_it_imports_are_part_of_its_identity(mine):
    def hash_in(folder, constant, unrelated):
        Path(folder).mkdir()
        source = mine.read_text() + "\ndef later():\n    from constants import SCALE\n"
        Path(folder, "mine.py").write_text(source)
        Path(folder, "constants.py").write_text(f"SCALE = {constant}")
        Path(folder, "plots.py").write_text(unrelated)
        return planned_hash(f"{folder}/mine.py")

    assert hash_in("a", 1, "") == hash_in("b", 1, "# edited") != hash_in("c", 2, "")


def test_an_edit_that_python_has_not_loaded_keeps_the_identity(mine, monkeypatch):
    mine.rename("imported_once.py")
    monkeypatch.syspath_prepend(Path.cwd())
    method = importlib.import_module("imported_once").Mine
    before = planned_hash([method])

    edit(Path("imported_once.py"), '"learned"', '"changed"')

    assert planned_hash([method]) == before
    del sys.modules["imported_once"]


def test_a_file_saved_on_windows_is_the_same_method(mine):
    before = planned_hash()

    mine.write_bytes(b"\xef\xbb\xbf" + mine.read_bytes().replace(b"\n", b"\r\n"))

    assert planned_hash() == before


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("def setup(self) -> None:", "def setup(self) -> None", "SyntaxError"),
        ("from torch import Tensor", "from torch import Tenser", "ImportError"),
        ("from torch import Tensor", "import sys; sys.exit('no GPU')", "SystemExit"),
        ('self.state["anchors"] = {}', "self.state = undefined", "NameError"),
    ],
)
def test_an_error_in_the_file_shows_its_line(cli, mine, old, new, error):
    number = mine.read_text().split(old)[0].count("\n") + 1
    edit(mine, old, new)

    status, _, err = cli("run", "--methods", "mine.py")

    assert status == 2 and error in err
    assert f"mine.py, line {number}: {new}" in err


def test_an_error_in_training_shows_its_line_and_spares_the_other_runs(mine):
    edit(mine, "score.accuracy", "score.acuracy")

    report = clbench.run(methods="mine.py,finetune", **QUICK)

    assert [result.method for result in report.results] == ["finetune"]
    assert "mine.py, line" in report.unfinished[0].error
    assert "score.acuracy" in report.unfinished[0].error


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("class Options(Training):", "class Options:", "Mine.Options must be a subclass"),
        ('"loss"),)', '"loss"))', "Mine.presets must be a tuple"),
        ("options: Options", "traits = {'joint': True}", "Mine.traits must be"),
        ("class Mine(Method)", "class Mine", "defines no subclass of clbench.Method"),
    ],
)
def test_a_wrong_declaration_is_named(cli, mine, old, new, words):
    edit(mine, old, new)

    status, _, err = cli("run", "--methods", "mine.py")

    assert status == 2 and words in err


def test_a_file_of_several_methods_needs_a_class(cli, mine):
    mine.write_text(mine.read_text() + "\nclass OtherIdea(Mine):\n    pass\n")

    assert "defines Mine, OtherIdea. Name one" in cli("show", "mine.py").err
    assert cli("show", "mine.py:OtherIdea").out.startswith("other_idea on digits")


def test_a_name_without_its_suffix_gets_a_suggestion(cli, mine):
    assert "Did you mean mine.py?" in cli("run", "--methods", "mine").err


def test_a_name_clash_names_both_sources(cli, mine):
    other = clbench.new_method("elsewhere/mine")
    status, _, err = cli("run", "--methods", f"{mine},{other}")
    assert status == 2 and f"from {mine.resolve()} and from {other.resolve()}" in err

    status, _, err = cli("run", "--methods", f"ewc,{mine.rename('ewc.py')}")
    assert status == 2 and f"from clbench and from {Path('ewc.py').resolve()}" in err


def test_a_file_may_have_a_built_in_methods_name_and_is_never_pooled_with_it(cli):
    own, options = clbench.new_method("ewc"), {"tasks": 1, "set": {"epochs": 1}}
    clbench.run(methods=own, seed_list=[0], keep_model=True, **options)
    clbench.run(methods="ewc", seed_list=[1], **options)
    assert clbench.report().leaderboard[["method", "seeds"]].values.tolist() == [["ewc", 1]] * 2

    planned = clbench.run(methods=["all", own], seeds=1, dry_run=True).status.runs
    assert [bool(run.spec.source_hash) for run in planned if run.spec.method == "ewc"] == [True]
    model = next(Path("results").rglob("model.safetensors"))
    with pytest.raises(clbench.UsageError, match="another ewc trained it"):
        clbench.load_model(model)
    assert "anchors" in clbench.load_model(model, own).method.state
