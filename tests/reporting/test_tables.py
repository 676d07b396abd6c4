import math
import re

import pytest

from clbench import Report, Traits, UsageError
from clbench.core.identity import FIELDS, RunSpec
from clbench.core.results import TaskCost
from clbench.storage.runs import Unfinished
from reporting.made_up import ablated, result, seeds


def said(report, **options):
    return " ".join(report.render(**options).split())


def starred(results, metric="acc", marks="*~", **options):
    table = Report(results, **options).render(metrics=metric)
    return set(re.findall(rf"^(\w.*?) +\d+ +[{marks}]", table, re.MULTILINE))


def test_every_measure_of_a_known_matrix():
    costs = [TaskCost(seconds=4, state_mb=1, gpu_mb=size) for size in (100, 150, 200)]
    ours = result(per_task=costs, peak_gpu_mb=300)
    alone = result("independent", accuracy=[[50], [50, 66], [50, 66, 80]])
    run = Report([ours, alone]).runs.set_index("method").loc["wsn"]
    expected = {
        "acc": 76, "bwt_tc": 1.5, "final_gain": -2, "chosen_task_acc": 78, "bwt": -6,
        "forgetting": 8.5, "fwt": (4 + 10) / 2, "train_seconds": 12, "first_gpu_mb": 100,
        "peak_gpu_mb": 300, "peak_ram_mb": 400, "state_mb": 1.5,
    }  # fmt: skip
    assert run[list(expected)].to_dict() == expected


def test_seeds_are_pooled_and_counted():
    assert "wsn 3 72.00 ± 2.00" in said(Report(seeds("wsn", [70, 72, 74])))
    assert "wsn 2 71.00 ± 1.41" in said(Report(seeds("wsn", [70, 72])))
    assert "±" not in said(Report(seeds("wsn", [70])))


def test_a_table_states_its_conditions():
    title = "digits: paper protocol, mlp, 2 tasks, chosen task 0, 2 to 3 seeds"
    for format in ("table", "markdown", "latex", "html"):
        assert title in Report(seeds("a", [1, 2]) + seeds("b", [1, 2, 3])).render(format).lower()


def test_what_is_unknown_is_empty_and_never_zero():
    joint = result("multitask", accuracy=[[None], [70, 80]], peak_ram_mb=None)
    row = Report([joint]).leaderboard.iloc[0]
    assert row.acc_mean == 75
    assert row[["acc_std", "bwt_mean", "bwt_tc_mean", "peak_ram_mb_mean"]].isna().all()
    assert not re.search("GPU|RAM|BWT", Report([joint]).render())


def test_any_task_can_be_chosen_for_a_method_that_does_not_depend_on_it():
    report = Report([result("wsn"), result("leaf", chosen_task=0)], chosen_task=1)
    rows = report.leaderboard.set_index("method")
    assert rows.bwt_tc_mean.to_dict() == {"wsn": -10, "leaf": 1.5}
    assert rows.chosen_task.to_dict() == {"wsn": 1, "leaf": 0}
    assert "leaf (chosen_task=0)" in said(report)


def test_rows_with_another_chosen_task_are_not_compared_on_it():
    runs = seeds("a", [1, 2, 3]) + seeds("b", [1, 2, 4]) + seeds("c", [1, 2, 5], chosen_task=1)
    assert starred(runs, "chosen_task_acc") == {"a", "b"}
    compared = Report(runs, baseline="a").differences.groupby("metric").method.agg(set)
    assert (compared["acc"], compared["chosen_task_acc"]) == ({"b", "c"}, {"b"})


def test_bold_is_the_best_mean_and_a_lighter_mark_what_cannot_be_told_from_it():
    runs = [
        *seeds("best", [80, 82, 84]),
        *seeds("close", [81, 80, 83]),
        *seeds("twin", [80, 82, 84]),
        *seeds("steadily_lower", [79, 81.01, 82.99]),
        *seeds("multitask", [90, 91, 92], traits=Traits(reference=True)),
    ]
    assert (starred(runs, marks="*"), starred(runs, marks="~")) == ({"best", "twin"}, {"close"})
    assert r"\underline{81.33" in Report(runs).render("latex")
    assert " *81.33 ± 1.53* " in Report(runs).render("markdown")
    assert "not ranked: multitask" in said(Report(runs))
    assert "Identical accuracies on every seed: best, twin." in said(Report(runs))


def test_less_forgetting_is_better():
    runs = [result("forgets", s, [[90], [50 + s, 90]]) for s in range(3)] + seeds("keeps", [9] * 3)
    assert starred(runs, "forgetting") == {"keeps"}


def test_too_few_seeds_rank_nothing():
    for runs in (
        seeds("a", [90, 91]) + seeds("b", [10, 11]),
        seeds("a", [90, 91, 92]) + seeds("b", [10, 11, 13], first_seed=2),
    ):
        assert starred(runs) == set()
        assert "nothing is ranked" in said(Report(runs))


def test_a_lucky_single_seed_is_not_the_best():
    runs = seeds("a", [90, 91, 92]) + seeds("b", [10, 11, 13]) + seeds("lucky", [99])
    assert starred(runs) == {"a"}
    assert "not ranked: lucky" in said(Report(runs))


def test_differences_from_a_baseline_name_their_test():
    report = Report(seeds("wsn", [70, 80, 60]) + seeds("leaf", [71, 82, 63]), baseline="wsn")
    assert "ACC leaf 3 +2.00 [-0.48, +4.48] 0.074 cannot tell" in said(report)
    assert "BWT leaf 3 +0.00 identical" in said(report)
    assert "It does not mean that the methods are equal" in said(report)
    assert "t-test, paired by seed" in said(report) and "0.0625" in said(report)
    row = report.leaderboard.set_index("method").loc["leaf"]
    assert (row.acc_difference, row.acc_p_holm) == pytest.approx((2, 1 - math.sqrt(12 / 14)))


def test_a_baseline_can_be_one_row_of_a_method():
    runs = [result("leaf", overrides={"h": h}) for h in (1, 2)]
    assert set(Report(runs, baseline="leaf (h=2)").differences.variant) == {"h=1"}
    with pytest.raises(UsageError, match=re.escape("leaf (h=1)")):
        Report(runs, baseline="leaf (h=3)")


@pytest.mark.parametrize(
    ("change", "variants"),
    [
        ({"overrides": {"lr": 0.1}}, {"lr=0.01", "lr=0.1"}),
        ({"precision": "bf16"}, {"precision=fp32", "precision=bf16"}),
        ({"device": "cuda"}, {"device=cpu", "device=cuda"}),
        ({"method_version": 2}, {"version=1", "version=2"}),
        ({"numerics_version": 2}, {"numerics_version=1", "numerics_version=2"}),
        ({"source_hash": "abc"}, {"source=none", "source=abc"}),
        ({"fingerprint": "0" * 16}, {"fingerprint=ffffffff", "fingerprint=00000000"}),
        ({"overrides": {"data.tasks": 4}}, {"", "data.tasks=4"}),
    ],
)
def test_unlike_runs_get_their_own_rows_labelled_by_what_differs(change, variants):
    report = Report([result(seed=0, settings={"lr": 0.01}), result(seed=1, **change)])
    assert list(report.leaderboard.seeds) == [1, 1]
    assert set(report.leaderboard.variant) == variants
    assert all(variant in said(report) for variant in variants)


def test_methods_pair_across_devices_but_not_across_protocols():
    runs = [result("a"), result("b", device="cuda"), result("c", protocol="fast")]
    assert set(Report(runs, baseline="a").differences.method) == {"b"}


def test_times_from_unlike_hardware_are_never_pooled():
    report = Report(
        seeds("wsn", [70, 72]) + seeds("wsn", [74], 2, hardware="old", train_seconds=99)
    )
    row = report.leaderboard.iloc[0]
    assert (row.seeds, row.acc_mean, row.timed_seeds, row.train_seconds_mean) == (3, 72, 2, 12)
    assert "those of the 2 seeds on a CPU" in said(report)


def test_notes_are_said_once_and_shared_times_are_marked():
    runs = seeds("leaf", [70, 72], notes=["It never fired."])
    runs += seeds("leaf", [74], 2, shared_device=True)
    assert said(Report(runs)).count("It never fired.") == 1
    assert "leaf, 2 of 3 seeds: It never fired." in said(Report(runs))
    assert "†12.0 s" in said(Report(runs))


def test_failed_and_unfinished_runs_are_listed_and_not_averaged():
    done = seeds("wsn", [70, 72])
    marks = [
        Unfinished(
            spec=RunSpec(**done[0].model_dump(include={*FIELDS}) | {"seed": seed}), error=error
        )
        for seed, error in [(1, "long since mended"), (2, "it diverged"), (3, None), (4, None)]
    ]
    text = said(Report(done, marks))
    assert "wsn 2 71.00" in text and "mended" not in text
    assert "wsn digits paper 2 failed: it diverged" in text
    assert "wsn digits paper 3, 4 unfinished" in text


def test_the_usual_table_fits_a_terminal():
    runs = seeds("ada_qpacknet", [70, 72, 74]) + [result("finetune", seed) for seed in range(3)]
    assert max(map(len, Report(runs).render().splitlines())) <= 100


def test_a_failed_run_is_labelled_by_what_sets_it_apart():
    failed = Unfinished(spec=result("leaf", overrides={"lr": 9}), error="it diverged")
    assert "leaf (lr=9) digits paper 0 failed" in said(Report([result("leaf")], [failed]))


def test_an_ablation_is_ordered_by_its_option_at_the_place_of_its_best_row():
    runs = [run for h, acc in [(10, 90), (2, 50), (0.5, 70)] for run in ablated(h, [acc])]
    labels = Report([*runs, *seeds("a", [95]), *seeds("b", [80])]).leaderboard
    assert list(labels.method) == ["a", "leaf", "leaf", "leaf", "b"]
    assert list(labels.h[1:4]) == [0.5, 2, 10]


def test_frames_have_the_settings_the_matrices_and_the_events():
    events = [{"kind": "revisit", "task": 2, "after": 88.0, "seed": "its own"}]
    report = Report([result(settings={"lr": 0.1, "tasks": 7}, events=events), result("gpm")])
    for frame in (report.leaderboard, report.runs, report.matrices, report.events):
        wsn = frame[frame.method == "wsn"]
        assert wsn[["lr", "tasks", "set.tasks"]].drop_duplicates().values.tolist() == [[0.1, 3, 7]]
    matrix = report.matrices.query("method == 'gpm'").set_index(["after_task", "task"]).accuracy
    assert len(matrix) == 6 and (matrix[1, 0], matrix[2, 1]) == (85, 60)
    (event,) = report.events.to_dict("records")
    assert (event["task"], event["after"], event["seed"], event["event.seed"]) == (
        2,
        88,
        0,
        "its own",
    )
    assert report.curves.empty
