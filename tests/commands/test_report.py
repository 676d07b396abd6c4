import csv
import json

import pytest

from clbench import UsageError, report
from clbench.reporting.leaderboard import write_leaderboard
from clbench.storage.runs import RunFolder
from helpers import result_files
from reporting.made_up import result, seeds, stored


def test_a_run_found_in_two_folders_counts_once(tmp_path):
    runs = seeds("wsn", [70, 72, 74])
    row = report(stored(tmp_path / "a", runs[:2]), stored(tmp_path / "b", runs[1:])).leaderboard
    assert (row.seeds[0], row.acc_mean[0]) == (3, 72)


def test_filters_take_names_as_the_papers_spell_them(tmp_path):
    names = [
        (m, d) for m in ("agem", "wsn", "independent") for d in ("cifar100_sc", "five_datasets")
    ]
    stored(tmp_path, [result(method, dataset=dataset) for method, dataset in names])
    found = report(tmp_path, methods="A-GEM", dataset="CIFAR100-SC")
    assert [(run.method, run.dataset) for run in found.results] == [("agem", "cifar100_sc")]
    assert list(found.leaderboard.fwt_mean) == [0], "a filter does not hide forward transfer"
    found = report(tmp_path, methods=["agem"], dataset="5-Dataset", baseline="WSN")
    assert set(found.leaderboard.method) == {"agem", "wsn"}
    assert set(found.leaderboard.dataset) == {"five_datasets"}
    assert len(report(tmp_path, dataset="CIFAR-100 Superclass").results) == 3


def test_methods_takes_a_rows_label(tmp_path):
    stored(tmp_path, [result("wsn"), *(result("leaf", overrides={"h": h, "k": h}) for h in (1, 2))])
    found = report(tmp_path, methods="leaf (h=2, k=2),wsn").leaderboard
    assert list(found.variant) == ["h=2, k=2", ""]
    with pytest.raises(UsageError, match=r"Choose from: leaf \(h=1, k=1\); leaf"):
        report(tmp_path, methods="leaf (h=2)")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "wsm"}, "Did you mean 'wsn'"),
        ({"dataset": "digts"}, "Did you mean 'digits'"),
        ({"baseline": "gpm"}, "unknown method 'gpm'"),
        ({"baseline": "all"}, "unknown method 'all'"),
        ({"chosen_task": 3}, "no task 3"),
        ({"chosen_task": -1}, "a task's number from 0"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        report(stored(tmp_path, [result()]), **options)


def test_an_empty_or_missing_folder_says_what_to_run(tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(UsageError, match="clbench run --out"):
            report(folder)


def test_damaged_and_newer_results_are_named_and_skipped(tmp_path, caplog):
    truncated, newer, ragged, _ = result_files(stored(tmp_path, seeds("wsn", [1, 2, 3, 70])))
    truncated.write_text(truncated.read_text()[:50])
    newer.write_text('{"format": 99}')
    ragged.write_text(json.dumps(json.loads(ragged.read_text()) | {"accuracy": [[1]]}))
    assert list(report(tmp_path).runs.acc) == [70]
    assert all(str(path) in caplog.text for path in (truncated, newer, ragged))
    assert truncated.exists(), "a report changes nothing"


def test_a_folder_with_only_a_failure_lists_it(tmp_path):
    RunFolder.of(tmp_path, result()).mark_unfinished(result(), "it diverged")
    for format in ("table", "markdown", "latex", "html"):
        assert "failed: it diverged" in report(tmp_path).render(format)


def test_the_leaderboard_is_rebuilt_from_all_runs(tmp_path):
    stored(tmp_path, [result("wsn"), result("wsn", protocol="fast")])
    write_leaderboard(tmp_path, 1)
    with (tmp_path / "leaderboard.csv").open() as file:
        fast, paper = csv.DictReader(file)
    expected = {
        "dataset": "digits", "protocol": "paper", "backbone": "mlp", "method": "wsn",
        "tasks": "3", "chosen_task": "1", "seeds": "1", "acc_mean": "76.0000", "acc_std": "",
        "bwt_tc_mean": "-10.0000", "bwt_tc_std": "", "bwt_mean": "-6.0000", "bwt_std": "",
        "train_seconds_mean": "12.0000", "peak_gpu_mb_mean": "", "peak_ram_mb_mean": "400.0000",
        "state_mb_mean": "1.5000",
    }  # fmt: skip
    assert paper.items() >= expected.items()
    assert fast["protocol"] == "fast"
