"""Nothing of the user's is lost."""

import os
import tomllib
from pathlib import Path

import pytest

import clbench
from reporting.made_up import result, stored

QUICK = {"seeds": 1, "tasks": 1, "set": {"epochs": 1}}
TUNED = Path("results/tuned-digits.toml")


@pytest.mark.parametrize(
    "edit",
    [
        lambda ours: "team,score\nmy own work,1\n",
        lambda ours: ours.replace("\n", ",my notes\n"),
        lambda ours: ours + "digits,paper,mlp,as published\n",
        lambda ours: ours.replace(",", ";"),
    ],
)
def test_a_leaderboard_that_is_not_clbenchs_is_kept(cli, edit):
    board = Path("results/leaderboard.csv")
    for _ in range(2):
        clbench.run(methods="finetune", **QUICK)
    assert list(board.parent.glob("*.csv")) == [board]
    ours = board.read_text()
    board.write_text(edit(ours))

    clbench.run(methods="finetune", **QUICK)

    assert board.read_text() == ours
    assert Path("results/leaderboard-1.csv").read_text() == edit(ours)


def tune(method, rate, **options):
    clbench.tune(methods=method, grid={"lr": [rate]}, **QUICK | options)
    return tomllib.loads(TUNED.read_text())


def test_tuning_a_second_method_keeps_the_first_and_any_hand_edits(cli):
    tune("wsn", 0.01)
    TUNED.write_text(f"# my note\nseeds = 2\n{TUNED.read_text()}wsn.capacity = 0.5\n")
    written = tune("gpm", 0.1)

    assert (written["methods"], written["seeds"]) == (["wsn", "gpm"], 2)
    assert "# my note" in TUNED.read_text()
    runs = clbench.run(config=TUNED, dry_run=True).unfinished
    settings = {run.spec.method: run.spec.overrides for run in runs}
    assert [settings["wsn"]["capacity"], settings["wsn"]["lr"], settings["gpm"]["lr"]] == [
        0.5,
        0.01,
        0.1,
    ]
    assert tune("gpm", 0.1) == written
    assert list(TUNED.parent.glob("*.toml")) == [TUNED]


@pytest.mark.parametrize(
    ("options", "methods"),
    [({"rate": 0.02}, ["gpm", "wsn"]), ({"rate": 0.01, "protocol": "fast"}, ["wsn"])],
)
def test_settings_that_tuning_replaces_are_kept_under_another_name(cli, options, methods):
    tune("gpm", 0.1)
    tune("wsn", 0.01)
    before = TUNED.read_text()
    written = tune("wsn", **options)
    assert (written["methods"], written["set"]["wsn.lr"]) == (methods, options["rate"])
    assert Path("results/tuned-digits-1.toml").read_text() == before


def test_tuning_uses_no_seed_that_run_reports(cli):
    tune("wsn", 0.01, seeds=2)
    assert {run.seed for run in clbench.report("results/tuning").results} == {100, 101}


def test_a_full_disk_leaves_the_earlier_report_whole(cli, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    stored(Path("results"), [result()])
    Path("table.tex").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in cli("report", "--output", "table.tex").err
    assert Path("table.tex").read_text() == "earlier"


def test_an_output_that_is_a_link_stays_one(cli):
    stored(Path("results"), [result()])
    Path("paper").mkdir()
    Path("table.tex").symlink_to("paper/table.tex")
    cli("report", "--output", "table.tex")
    assert Path("table.tex").is_symlink()
    assert "76.00" in Path("paper/table.tex").read_text()
