"""A method that builds on a built-in one, from its first file to the paper's table."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import clbench
import clbench_methods
from clbench.commands.new_method import overridable_functions
from clbench.planning import registry
from helpers import ROOT, documented_files
from reporting.made_up import pretend

NAMES = [listing.name for listing in clbench.available("methods")]
QUICK = {"seeds": 1, "tasks": 2, "set": {"epochs": 2}}


@pytest.mark.parametrize("name", NAMES)
def test_each_built_in_is_public_and_its_places_are_in_the_manual(cli, name):
    base = registry.method(name).cls
    assert getattr(clbench_methods, base.__name__) is base
    mine = registry.method(clbench.new_method("mine", name)).cls
    assert mine.__bases__ == (base,) and not mine.traits.reference
    assert {*overridable_functions(base)} <= vars(mine).keys()

    lines = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8").splitlines()
    rows = [
        line for line in lines if line[:2] == "| " and f"`{base.__name__}`" in line.split("|")[1]
    ]
    assert rows and all(f"`{f}(" in "".join(rows) for f in overridable_functions(base))


@pytest.mark.parametrize("name", ["leaf", "ewc", "derpp", "multitask"])
def test_until_it_is_edited_it_gives_the_runs_of_its_base(cli, name):
    assert cli("new-method", "mine", "--from", name.upper()).status == 0
    base, mine = clbench.run(methods=[name, "mine.py"], **QUICK).results
    assert (mine.method, mine.accuracy, mine.curves) == ("mine", base.accuracy, base.curves)


def test_its_terms_become_curves_that_add_up_to_the_loss(cli):
    Path("mine.py").write_text(documented_files("tutorial.md")["mine.py"])
    report = clbench.run(methods="mine.py", **QUICK)
    curves = report.curves
    assert list(curves.epoch) == [1, 2, 1, 2] and (curves["loss.penalty"] > 0).all()
    total = curves["loss.labels"] + curves["loss.penalty"]
    assert list(total) == pytest.approx(list(curves.loss), abs=2e-4)
    (axes,) = report.figures()["digits-paper-loss"].axes
    assert axes.lines[1].get_ydata()[0] == curves["loss.penalty"][0]


def test_it_joins_the_papers_table_with_its_bases_settings(cli):
    clbench.new_method("mine", "leaf")
    options = {"dataset": "five_datasets", "out": "results"}
    pretend(Path("results"), gain=2, methods="mine.py", set="capacity=0.3", dataset="five_datasets")

    report = clbench.reproduce("table1", methods="all,mine.py", train=False, **options)
    table = report.comparison.set_index(["metric", "method"]).loc["bwt_tc"]
    assert len(table) == 11 and table.ours_mean.dropna().to_dict() == {"mine": 2}
    assert table.published_mean.isna()["mine"] and table.published_mean.notna()["leaf"]
    text = report.renamed({"mine": "Ours"}).render("latex", columns="metrics")
    assert text.count("begin{tabular}") == 1 and r"Ours & 3 & 2.00 $\pm$ 0.00 &  & " in text
    assert "A-GEM &  &  & $-$" in text


def test_a_row_names_what_was_swept_and_what_was_set_for_it_alone(cli):
    clbench.new_method("mine", "leaf")
    settings = {"leaf.capacity": "0.1,0.5", "mine.lr": 0.5, "batch_size": 32}
    options = {"dataset": "cifar100", "train": False, "set": settings}
    table = clbench.reproduce("table2", methods="leaf,mine.py", **options).comparison
    assert list(table.method) == ["leaf (capacity=0.1)", "leaf (capacity=0.5)", "mine (lr=0.5)"]
    with pytest.raises(clbench.UsageError, match="icarl does not fit the task scenario"):
        clbench.reproduce("table2", methods="leaf,icarl", train=False)


def test_any_other_method_gets_the_settings_that_the_papers_methods_share(cli):
    clbench.new_method("mine")
    listed = clbench.reproduce("hsu2018", methods="mine.py,lwf", seeds=1, dry_run=True).status.runs
    assert sorted((run.spec.method, run.spec.scenario) for run in listed) == [
        *(("lwf", scenario) for scenario in ("class", "domain", "task")),
        ("mine", "task"),
    ]
    assert {(r.spec.overrides["epochs"], r.spec.overrides["backbone.width"]) for r in listed} == {
        (4, 400)
    }


def test_an_old_row_can_be_repeated_from_the_output_folder_alone(cli):
    Path("work").mkdir()
    Path("work/small_helper.py").write_text("FACTOR = 2\n")
    path = clbench.new_method("work/mine", "wsn")
    path.write_text(path.read_text() + "\nimport small_helper\n")
    (run,) = clbench.run(methods=path, **QUICK).results
    assert datetime.now(UTC) - run.finished_at < timedelta(hours=1)
    shutil.rmtree("work")

    kept = Path("results/sources", run.source_hash, "methods")
    assert sorted(file.name for file in kept.iterdir()) == ["mine.py", "small_helper.py"]
    (again,) = clbench.run(methods=kept / "mine.py", out="elsewhere", **QUICK).results
    assert (again.identity, again.curves) == (run.identity, run.curves)
