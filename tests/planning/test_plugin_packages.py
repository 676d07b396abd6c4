"""Installed plugins, and the code of docs/extending.md."""

import csv
import sys
import tomllib
from pathlib import Path
from statistics import fmean

import pytest

import clbench
from clbench.planning import registry
from clbench.reporting import metrics
from helpers import ROOT, Environment, documented_files

DOCUMENTED = documented_files("extending.md")


def write_package(folder):
    (folder / "my_plugin").mkdir(parents=True)
    (folder / "my_plugin" / "__init__.py").touch()
    for name, source in DOCUMENTED.items():
        home = folder / "my_plugin" if name.endswith(".py") else folder
        (home / name).write_text(source, encoding="utf-8")


@pytest.fixture
def install(cli, tmp_path, monkeypatch):
    """Writes the metadata that pip would, for the modules in `site`."""
    site = tmp_path / "site"
    write_package(site)
    monkeypatch.syspath_prepend(site)

    def add(package, groups):
        metadata = site / f"{package.replace('-', '_')}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        sections = (
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
            for group, points in groups.items()
        )
        (metadata / "entry_points.txt").write_text("".join(sections))
        registry.points_of.cache_clear()

    yield add
    registry.points_of.cache_clear()
    for name in [name for name in sys.modules if name.startswith("my_plugin")]:
        del sys.modules[name]


def test_the_documented_ewc_is_short_and_forgets_less_than_finetuning(cli):
    Path("ewc.py").write_text(DOCUMENTED["ewc.py"], encoding="utf-8")

    results = clbench.run(methods="finetune,ewc.py", seeds=2).results

    bwt = {
        name: fmean(metrics.bwt(run.accuracy) for run in results if run.method == name)
        for name in ("finetune", "ewc")
    }
    assert bwt["ewc"] > bwt["finetune"] + 2
    assert all(metrics.acc(run.accuracy) > 90 for run in results if run.method == "ewc")
    assert len(DOCUMENTED["ewc.py"].splitlines()) <= 45


def test_the_documented_package_adds_a_method_a_dataset_and_a_backbone(cli, install):
    install("my-plugin", tomllib.loads(DOCUMENTED["pyproject.toml"])["project"]["entry-points"])

    listed = [line.split()[0] for line in cli("list").out.splitlines() if "[my-plugin]" in line]
    assert listed == ["ewc", "gratings", "wide"]

    settings = {"backbone.width": 64, "data.shuffle": True, "ewc.strength": 10}
    (result,) = clbench.run(
        methods="ewc", dataset="gratings", backbone="wide", seeds=1, set=settings
    ).results
    assert result.tasks == 3 and min(row[-1] for row in result.accuracy) > 90
    assert (result.settings["backbone.width"], result.settings["data.shuffle"]) == (64, True)
    assert result.source_hash


def test_an_installed_plugin_brings_a_paper_as_one_data_file(cli, install):
    paper = documented_files("papers.md")
    Path("site/my_plugin/mine2026.toml").write_text(paper["mine2026.toml"], encoding="utf-8")
    install("my-plugin", tomllib.loads(paper["pyproject.toml"])["project"]["entry-points"])

    assert "mine2026" in cli("list", "papers").out
    table = clbench.reproduce("mine2026/table1", seeds=1).comparison.set_index("method")

    assert list(table.index) == ["finetune", "wsn (capacity=0.1)", "wsn (capacity=0.5)"]
    assert list(table.not_comparable) == [""] * 3
    assert list(table.difference) == list(table.ours_mean - [90.0, 97.5, 98.5])
    assert {run.settings["epochs"] for run in clbench.report().results} == {3}
    assert "250 runs" in cli("reproduce", "table1", "--dry-run").out, "a name keeps its meaning"


@pytest.mark.parametrize("source", ["import not_installed", "import sys; sys.exit(1)", "Bad = 1"])
def test_a_broken_plugin_breaks_nothing_else(cli, install, source):
    Path("site/my_plugin/bad.py").write_text(source)
    install("bad-plugin", {"clbench.methods": {"bad": "my_plugin.bad:Bad"}})

    status, out, _ = cli("list", "methods")
    rows = {line.split()[0]: line for line in out.splitlines()[2:]}
    assert status == 0 and "Unusable" in rows["bad"] and "Winning subnetworks" in rows["wsn"]

    status, _, err = cli("run", "--methods", "bad")
    assert status == 2 and "the method bad from bad-plugin is broken" in err

    planned = clbench.run(methods="all", seeds=1, dry_run=True).unfinished
    assert {run.spec.method for run in planned} == {
        name for name in rows if " task" in rows[name][:22] and "frozen" not in rows[name]
    }


def test_two_packages_with_one_name_are_refused_naming_both(cli, install):
    install("my-plugin", {"clbench.methods": {"Mine": "my_plugin.ewc:Ewc"}})
    install("your-plugin", {"clbench.methods": {"mine": "my_plugin.ewc:Ewc"}})

    status, _, err = cli("run", "--methods", "mine")

    assert status == 2 and "from my-plugin" in err and "from your-plugin" in err
    assert cli("show", "leaf").status == 0


def test_a_plugin_takes_a_built_in_methods_name_but_not_its_place_in_a_paper(cli, install):
    install("my-plugin", {"clbench.methods": {"ewc": "my_plugin.ewc:Ewc"}})

    def is_the_plugins(report):
        return {bool(run.spec.source_hash) for run in report.unfinished if run.spec.method == "ewc"}

    assert is_the_plugins(clbench.run(methods="all", seeds=1, dry_run=True)) == {True}
    assert is_the_plugins(clbench.run(methods="clbench:ewc", seeds=1, dry_run=True)) == {False}
    assert is_the_plugins(clbench.reproduce("hsu2018", methods="ewc", dry_run=True)) == {False}


@pytest.mark.slow
def test_the_documented_package_works_in_a_clean_environment(tmp_path):
    environment = Environment(tmp_path)
    write_package(tmp_path / "package")
    environment.install(ROOT, tmp_path / "package")
    template = clbench.new_method(environment.cwd / "mine")

    assert environment.run("clbench", "list").count("[my-plugin]") == 3
    checked = environment.run("clbench", "check", f"ewc,{template.name}")
    assert (checked.count("passed"), checked.count("skipped")) == (12, 2)
    arguments = ["--methods", "ewc", "--dataset", "gratings", "--backbone", "wide", "--seeds", "1"]
    environment.run("clbench", "run", *arguments)

    with (environment.cwd / "results" / "leaderboard.csv").open(encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert (row["method"], row["dataset"], row["backbone"]) == ("ewc", "gratings", "wide")
    assert float(row["acc_mean"]) > 75
