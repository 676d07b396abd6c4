import csv
from datetime import UTC, datetime
from pathlib import Path

import pytest

import clbench
from clbench.reporting.leaderboard import write_leaderboard
from clbench.storage.locks import lock
from clbench.storage.runs import RunFolder
from reporting.made_up import result, seeds, stored


def on(day):
    return datetime(2026, 3, day, tzinfo=UTC)


def left():
    return sorted((run.spec.method, run.spec.seed) for run in clbench.status().runs)


@pytest.fixture
def out(cli):
    sweep = [run for h in (1, 2) for run in seeds("leaf", [70], h, overrides={"h": h, "k": h})]
    return stored(Path("results"), [*seeds("wsn", [70, 72]), *sweep])


def test_it_lists_first_and_removes_only_when_told(cli, out):
    before = left()
    listing = cli("remove", "--methods", "wsn")
    assert "2 runs: 2 done." in listing.out and "add --yes" in listing.out and left() == before
    assert "Removed 2 runs." in cli("remove", "--methods", "wsn", "--yes").out
    assert left() == [("leaf", 1), ("leaf", 2)]
    with (out / "leaderboard.csv").open() as file:
        assert {line["method"] for line in csv.DictReader(file)} == {"leaf"}


@pytest.mark.parametrize(("answer", "runs"), [("y", 2), ("n", 4)])
def test_on_a_terminal_it_asks(cli, out, monkeypatch, answer, runs):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda question: answer == "y")
    cli("remove", "--methods", "wsn")
    assert len(left()) == runs


def test_it_takes_labels_and_seeds(cli, out):
    cli("remove", "--methods", "LEAF (k=2,h=2), wsn", "--seed-list", "0,2", "--yes")
    assert left() == [("leaf", 1), ("wsn", 1)]


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--methods", "leaf (h=3)"],
        ["--seed-list", "x"],
        ["--methods", " ,"],
        ["--dataset", "", "--unfinished"],
    ],
)
def test_an_unclear_request_removes_nothing(cli, out, flags):
    assert cli("remove", "--yes", *flags).status == 2
    assert len(left()) == 4


def test_it_spares_a_users_files_and_a_running_run(cli, out):
    (notes := RunFolder.of(out, result(accuracy=[[1], [1, 1]])).path / "notes.txt").touch()
    busy = result("gpm")
    RunFolder.of(out, busy).mark_unfinished(busy)
    with lock(out, busy.identity):
        outcome = cli("remove", "--methods", "all", "--yes")
    assert "since it is running" in outcome.err and left() == [("gpm", 0)]
    assert notes.exists() and not (out / "leaderboard.csv").exists()
    assert "Removed 1 run." in cli("remove", "--unfinished", "--yes").out


def test_a_run_is_superseded_by_a_later_one_of_the_same_command_and_seed(cli):
    mine = {"method": "mine", "paths": {"methods": "./mine.py:Mine"}, "departures": []}
    old, new = (mine | {"source_hash": str(day), "finished_at": on(day)} for day in (1, 2))
    outdated = [result(**old), result("wsn", departures=[])]
    current = [
        result(**new),
        result(**old, fingerprint="1" * 16),  # on other data
        result(**old, seed=1),  # not yet trained again
        result(**old | {"paths": {"methods": "./other/mine.py:Mine"}, "source_hash": "3"}),
        result(**old | {"departures": ["lr"]}, overrides={"lr": 1}),
        result("wsn", method_version=2, departures=[], finished_at=on(3)),
        result("wsn", fingerprint="0" * 16, departures=[], finished_at=on(1)),
        result("wsn", source_hash="a plugin's", departures=[], finished_at=on(4)),
    ]
    stored(Path("results"), outdated + current)
    removed = clbench.remove(superseded=True, confirm=True).runs
    assert {run.spec.identity for run in removed} == {run.identity for run in outdated}
    assert len(left()) == len(current)
    assert len(clbench.remove(fingerprint="111").runs) == 1


def test_the_leaderboard_keeps_its_chosen_task(out):
    write_leaderboard(out, 1)
    clbench.remove(seed_list=[0], confirm=True)
    with (out / "leaderboard.csv").open() as file:
        assert {line["chosen_task"] for line in csv.DictReader(file)} == {"1"}
