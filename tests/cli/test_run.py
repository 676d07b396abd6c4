import csv
import json
import subprocess
import sys

import pytest

import clbench


@pytest.mark.parametrize("arguments", ["--help", "--version", "run --help", "report --help"])
def test_help_imports_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "clbench", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "clbench" in done.stdout
    assert "clbench.cli" in imported
    assert "torch" not in imported


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--methods lief", "Did you mean 'leaf'?"),
        ("--dataset cifar1000", "Did you mean 'cifar100'?"),
        ("--backbone alexnett", "Did you mean 'alexnet'?"),
        ("--protocol quick", "'paper' or 'fast'"),
        ("--set epocs=1", "Did you mean 'epochs'?"),
        ("--set epochs", "KEY=VALUE"),
        ("--set epochs=0", "greater than or equal to 1"),
        ("--set lr=nan", "finite"),
        ("--set leaf.capacity=1.5", "less than or equal to 1"),
        ("--set gpm.energy=0.9", "gpm is not among the methods"),
        ("--methods finetune --set capacity=0.1", "unknown option"),
        ("--methods wsn --set weight_decay=0.1", "earlier tasks"),
        ("--seeds 0", "seeds"),
        ("--seeds two", "integer"),
        ("--seeds 2 --seed-list 1", "not both"),
        ("--tasks 6", "digits has 5"),
        ("--chosen-task 5", "past the end"),
        ("--tasks 2 --chosen-task 2", "past the end"),
        ("--dataset cifar100 --chosen-task 10", "past the end"),
        ("--device cuda:99", "not available"),
        ("--device tpu", "unknown device"),
        ("--config absent.toml", "absent.toml"),
        ("--out taken/results", "cannot write"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, tmp_path, arguments, cause):
    (tmp_path / "taken").touch()
    outcome = cli("run", *arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_list_has_a_line_for_everything(cli):
    listed = {line.split()[0] for line in cli("list").out.splitlines() if line}
    assert {"leaf", "cuber", "cifar100", "digits", "alexnet", "timm"} <= listed
    assert "cifar100" not in cli("list", "Methods").out
    assert "table1" in cli("list", "paper").out


def test_names_match_as_the_papers_spell_them(cli):
    names = "--methods", "A-GEM, LEAF_NCD,Ada-QPackNet", "--dataset", "CIFAR100-SC,5-Dataset"
    lines = cli("run", *names, "--seeds", 1, "--dry-run").out.split("\n\n")[0].splitlines()[2:]
    assert {tuple(line.split()[1:3]) for line in lines} == {
        (method, dataset)
        for method in ("agem", "leaf_ncd", "ada_qpacknet")
        for dataset in ("cifar100_sc", "five_datasets")
    }


def test_show_gives_the_published_preset_and_its_source(cli):
    outcome = cli("show", "leaf", "--dataset", "cifar100")
    rows = {line.split()[0]: " ".join(line.split()) for line in outcome.out.splitlines() if line}
    assert rows["epochs"].startswith("epochs 200 LEAF's code The most epochs")
    assert rows["capacity"].startswith("capacity 0.3 LEAF's code")
    assert rows["backbone.norm"].startswith("backbone.norm batch the benchmark")


def test_the_default_command_prints_the_demo_and_writes_its_files(cli, tmp_path):
    outcome = cli("run", "--seeds", 2)
    assert outcome.status == 0
    assert all(word in outcome.out for word in ("ACC", "BWT_tc", "±", "Time", "RAM", "State"))
    with (tmp_path / "results" / "leaderboard.csv").open(encoding="utf-8") as file:
        rows = {row["method"]: row for row in csv.DictReader(file)}
    assert rows.keys() == {"finetune", "wsn", "leaf"}
    assert float(rows["finetune"]["bwt_mean"]) < -2
    assert float(rows["wsn"]["bwt_mean"]) == 0
    assert min(float(rows[name]["acc_mean"]) for name in ("wsn", "leaf")) > 90
    assert (rows["wsn"]["seeds"], rows["wsn"]["chosen_task"]) == ("2", "0")

    path = next((tmp_path / "results").glob("runs/digits/paper/leaf-*/seed1/result.json"))
    result = json.loads(path.read_text())
    assert (result["format"], result["scenario"], result["seed"]) == (1, "task", 1)
    assert [len(row) for row in result["accuracy"]] == [1, 2, 3, 4, 5]
    assert str(tmp_path) not in path.read_text()
    assert "already done" in cli("run", "--seeds", 2).err


def test_another_chosen_task_retrains_only_the_methods_that_depend_on_it(tmp_path):
    options = {"methods": "wsn,leaf", "seeds": 1, "tasks": 2, "set": {"epochs": 1}, "out": tmp_path}
    clbench.run(**options)
    runs = clbench.run(**options, chosen_task=1, dry_run=True).status.runs
    assert {run.spec.method: run.state for run in runs} == {"wsn": "done", "leaf": "missing"}
