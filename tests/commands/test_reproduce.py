import csv
import io
import socket
import subprocess
import sys

import pytest

import clbench
from clbench import UsageError
from clbench.cli import app
from clbench.core.results import TaskCost
from clbench.planning import papers
from clbench.reporting.targets import tolerance
from reporting.made_up import pretend

FULL_SIZES = {
    "table1": 10 * 5 * 5,
    "table2": 2 * 5 * 5,
    "table3": 6 * 4 * 5,
    "figure3": (13 + 8) * 5,
    "figure4": 6 * 4 * 5,
}


def from_store(experiment, out, **options):
    return clbench.reproduce(experiment, train=False, out=out, **{"dataset": "cifar100"} | options)


def said(report, *format):
    return " ".join(report.render(*format).split())


def planned(experiment, **options):
    return from_store(experiment, "nowhere", **options).comparison


@pytest.mark.parametrize(("experiment", "size"), FULL_SIZES.items())
def test_a_dry_run_lists_the_full_experiment_and_touches_nothing(
    experiment, size, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    folders = ["--out", str(tmp_path / "out"), "--data-dir", str(tmp_path / "data")]
    flags = ["--dry-run", "--output", str(tmp_path / "page.html"), *folders]
    app(["reproduce", experiment, *flags], standalone_mode=False)
    assert f"{size} runs: {size} missing" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("experiment", FULL_SIZES)
def test_every_published_value_has_a_cell_and_none_passes_as_ours(experiment, tmp_path):
    table = clbench.reproduce(experiment, train=False, out=tmp_path).comparison
    shown = table.dropna(subset="published_mean").set_index(["dataset", "metric", "method"])
    _, cells = papers.find(experiment)
    assert sorted(shown.published_mean) == sorted(c.mean for c in cells if c.mean is not None)
    assert shown.index.is_unique
    assert table[["seeds", "ours_mean", "ours_std", "difference"]].isna().all(axis=None)
    assert set(table.not_comparable) == {""}


def test_ours_stands_beside_the_published_value_in_every_format(tmp_path):
    pretend(tmp_path, gain=2, methods="leaf", changes={"device": "cuda"})
    report = from_store("Table 2", tmp_path)
    assert "BWT_tc leaf 3 2.00 ± 0.00 0.95 ± 0.28 +1.05" in said(report)
    assert "BWT_tc leaf_ncd 0.60 ± 0.32 BWT_tc" in said(report), "what was not run is empty"
    for format in ("table", "markdown", "latex"):
        assert "+1.05" in said(report, format) and "ECAI 2024" in said(report, format)
    assert "+1.05" in report.render("html", figures=False)
    not_run, leaf = csv.DictReader(io.StringIO(report.render("csv")))
    assert (leaf["difference"], not_run["ours_mean"], not_run["difference"]) == ("1.0500", "", "")


@pytest.mark.parametrize(("gain", "close"), [(0, False), (0.4, True), (1.5, True), (2, False)])
def test_no_transfer_is_not_close_to_a_published_transfer(tmp_path, gain, close):
    pretend(tmp_path, gain=gain, methods="leaf")
    report = from_store("table2", tmp_path, methods="leaf")
    assert list(report.comparison.close) == [close]
    assert f"Close: {int(close)} of 1" in said(report)


@pytest.mark.parametrize(
    ("mean", "std", "points"),
    [(77.84, 0.36, 1.5), (62.54, 1.02, 2.04), (83.4, None, 1.5), (-0.8, 0.1, 0.4), (0, 0, 0.1)],
)
def test_the_tolerance_by_hand(mean, std, points):
    assert tolerance(mean, std) == points


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"protocol": "fast"}, "protocol=fast in place of paper"),
        ({"backbone": "lenet"}, "backbone=lenet in place of alexnet"),
        ({"tasks": 3}, "tasks=3 in place of 10"),
        ({"chosen_task": 1}, "chosen_task=1 in place of 0"),
        ({"precision": "bf16"}, "precision=bf16 in place of fp32"),
        ({"set": {"epochs": 1}}, "epochs=1"),
        ({"dataset": "cifar100_sc"}, "it has no figures for cifar100_sc"),
    ],
)
def test_other_conditions_are_not_comparable(tmp_path, options, reason):
    pretend(tmp_path, methods="leaf", **options)
    report = from_store("table2", tmp_path, methods="leaf", **options)
    (line,) = report.comparison.itertuples()
    assert (line.ours_mean, line.not_comparable) == (0, reason)
    assert report.comparison.difference.isna().all()
    assert said(report).lower().count("not comparable") == 1 and reason in said(report)


def test_stored_runs_with_other_options_fill_no_cell_and_are_mentioned(tmp_path):
    pretend(tmp_path, methods="leaf", protocol="fast")
    report = from_store("table2", tmp_path)
    assert report.comparison.ours_mean.isna().all()
    assert "3 stored runs of these methods (--protocol fast --backbone alexnet)" in said(report)


def test_a_setting_affects_only_the_methods_that_it_reaches():
    found = planned("table3", dataset="cifar100", set={"LEAF.threshold": 2})
    assert list(found.not_comparable) == ["", *["threshold=2.0"] * 5]
    _, leaf = planned("table3", set="buffer_fraction=0.4").itertuples()
    assert (leaf.method, leaf.published_mean) == ("leaf (buffer_fraction=0.4)", 75.21)
    assert planned("table3", set="buffer_fraction=0.5").published_mean.isna()[1]


def test_the_setting_that_made_the_published_number_is_used_and_said(tmp_path):
    assert set(planned("table2", dataset="tinyimagenet").backbone) == {"tinynet"}
    pretend(tmp_path, methods="leaf", dataset="five_datasets", set={"capacity": 0.3})
    report = from_store("table2", tmp_path, dataset="5-Dataset,tinyimagenet")
    assert len(report.results) == 3 and report.comparison.difference[1] == 0.27
    assert "its script's 0.3" in said(report) and "TinyNet" in said(report)


def test_runs_on_two_devices_get_a_line_each(tmp_path):
    for gain, device in enumerate(["cpu", "cuda"]):
        pretend(tmp_path, gain, {"device": device}, methods="leaf")
    table = from_store("table2", tmp_path, methods="leaf").comparison.set_index("method")
    assert table.ours_mean.to_dict() == {"leaf (device=cpu)": 0, "leaf (device=cuda)": 1}


def test_figure3_measures_each_chosen_task_and_shares_the_baselines_runs(tmp_path):
    options = {"dataset": "cifar100_sc_scrambled", "methods": "wsn,leaf"}
    pretend(tmp_path, gain=3, chosen_task=1, **options)
    report = from_store("figure3", tmp_path, **options)
    table = report.comparison.set_index("method")
    assert table.difference.dropna().to_dict() == {"leaf (chosen_task=1)": pytest.approx(3 - 1.69)}
    assert table.ours_mean["wsn (chosen_task=18)"] == 3 and len(report.results) == 6


@pytest.mark.parametrize(("hardware", "difference"), [("NVIDIA A100", -720), ("a CPU", None)])
def test_figure4_is_relative_to_our_largest_and_compares_on_an_a100(tmp_path, hardware, difference):
    for place, method in enumerate(papers.find("figure4")[1][0].methods, 1):
        costs = {"train_seconds": 1000 * place, "hardware": hardware}
        costs["per_task"] = [TaskCost(seconds=1, state_mb=1, gpu_mb=100)]
        pretend(tmp_path, changes=costs, methods=method, seeds=1)
    table = from_store("figure4", tmp_path).comparison.set_index(["metric", "method"])
    times = table.loc["train_seconds"]
    assert list(times.relative) == pytest.approx([1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 1, 1])
    assert list(times.difference.dropna()) == ([difference] if difference else [])


@pytest.mark.parametrize(
    ("experiment", "options", "message"),
    [
        ("table9", {}, "unknown experiment"),
        ("table2", {"methods": "gmp"}, "unknown method 'gmp'"),
        ("table2", {"dataset": "cifar1000"}, "Did you mean 'cifar100'"),
        ("table2", {"tasks": 7}, "five_datasets has 5"),
        ("figure3", {"chosen_task": 20}, "past the end"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, experiment, options, message):
    with pytest.raises(UsageError, match=message):
        clbench.reproduce(experiment, out=tmp_path / "out", data_dir=tmp_path / "data", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "runs"),
    [("table1", 10), ("table2", 2), ("table3", 6), ("figure3", 3 + 8), ("figure4", 6)],
)
def test_each_experiment_runs_end_to_end_and_reuses_its_runs(tmp_path, experiment, runs):
    small = {"dataset": "digits", "seeds": 1, "tasks": 3, "set": {"epochs": 1}, "out": tmp_path}
    report = clbench.reproduce(experiment, **small)
    assert (len(report.results), report.unfinished) == (runs, [])
    assert report.comparison.ours_mean.notna().any() and report.comparison.difference.isna().all()
    assert len((tmp_path / "leaderboard.csv").read_text().splitlines()) == runs + 1

    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}
    assert clbench.reproduce(experiment, **small).render() == report.render()
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}
    if experiment.startswith("figure"):
        assert report.save_figures(tmp_path / "figures")[0].name == f"{experiment}-digits.pdf"


@pytest.mark.slow
def test_a_failed_run_leaves_its_cell_empty_and_the_command_exits_with_1(tmp_path):
    flags = "table2 --dataset digits --seeds 1 --tasks 2 --set epochs=2 --set leaf.lr=1e30"
    command = [sys.executable, "-m", "clbench", "reproduce", *flags.split(), "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    text = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "BWT_tc leaf_ncd 1 " in text and "BWT_tc leaf 1 " not in text
    assert "leaf digits paper 0 failed" in text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("title = 'Mine'", "", "title: field required"),
        ("mean = 90", "mean = 'high'", "mean"),
        ("mean = 90", "epochs = 3", "epochs is none of"),
        ("'acc'", "'accuracy'", "unknown metric"),
        ("experiment = 'main'", "experiment = 'other'", "cell 1 is of 'other'"),
        ("dataset = 'digits'", "", "cell 1 names no dataset"),
        ("'wsn'", "'wsm'", "Did you mean 'wsn'"),
        ("title = 'Mine'", "format = 2", "newer clbench"),
    ],
)
def test_a_mistake_in_a_papers_file_is_named(tmp_path, old, new, cause):
    text = """
        title = 'Mine'
        citation = 'A paper'
        dataset = 'digits'
        experiments.main.title = 'Table 1'
        cells = [{ experiment = 'main', method = 'wsn', metric = 'acc', mean = 90 }]
    """
    (tmp_path / "mine.toml").write_text(text.replace(old, new))
    with pytest.raises(UsageError, match=cause):
        clbench.reproduce(tmp_path / "mine.toml", dry_run=True)


@pytest.mark.parametrize(
    ("paper", "runs"),
    [
        ("buzzega2020", 49),
        ("hsu2018", 27),
        ("vandeven2022", 12),
        ("lin2022cuber", 4),
        ("mcdonnell2023", 5),
        ("goswami2023", 2),
        ("zhou2024", 1),
    ],
)
def test_each_cell_of_a_paper_is_one_run_that_can_be_compared(paper, runs, tmp_path):
    listed = clbench.reproduce(paper, seeds=1, dry_run=True, out=tmp_path).status.runs
    table = clbench.reproduce(paper, seeds=1, train=False, out=tmp_path).comparison
    assert len(listed) == runs
    assert sorted(table.published_mean) == sorted(cell.mean for cell in papers.find(paper)[1])
    assert set(table.not_comparable) == {""}


def test_it_says_once_what_holds_everywhere_and_shows_nothing_empty(tmp_path):
    options = {
        "methods": "leaf",
        "protocol": "fast",
        "dataset": "cifar100,miniimagenet",
        "tasks": 2,
    }
    pretend(tmp_path, **options)
    report = from_store("table2", tmp_path, **options)
    assert said(report).count("ECAI 2024") == 1 and "Difference" not in said(report)
    assert said(report).count("Not comparable") == 1
    assert {name.rpartition("-")[2] for name in report.figures()} == {"accuracy", "task", "matrix"}
