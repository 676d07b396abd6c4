"""Several chosen tasks, from the command to the report."""

from pathlib import Path

import pytest

import clbench
from clbench import UsageError
from helpers import planned_jobs
from reporting.made_up import result, stored


def test_their_order_does_not_matter_and_one_is_as_ever():
    def spec(chosen):
        return planned_jobs(methods="leaf", seeds=1, chosen_task=chosen)[0].spec

    assert spec("1, 0") == spec([0, 1, 1]) != spec(0)
    assert spec("1,1").model_dump()["chosen_task"] == 1


@pytest.mark.parametrize("chosen", ["0,5", "-1", "a", "", "0.5"])
def test_a_task_that_is_not_there_is_refused(chosen):
    with pytest.raises(UsageError, match=r"chosen.task"):
        planned_jobs(chosen_task=chosen)


def test_a_method_that_knows_only_one_is_refused():
    class Single(clbench.Method):
        traits = clbench.Traits(uses_chosen_task=True)

    with pytest.raises(UsageError, match="single does not fit several chosen tasks"):
        planned_jobs(methods=[Single], chosen_task="0,1")


def test_metrics_are_their_mean_and_a_report_can_show_each(cli):
    stored(Path("results"), [result("leaf", chosen_task=(0, 1)), result("wsn")])

    def scores(**options):
        rows = clbench.report(**options).leaderboard.set_index("method")
        return rows[["chosen_task", "bwt_tc_mean", "chosen_task_acc_mean"]].T.to_dict("list")

    assert scores() == {"leaf": ["0,1", (1.5 - 10) / 2, 69], "wsn": [0, 1.5, 78]}
    assert scores(chosen_task=1) == {"leaf": [1, -10, 60], "wsn": [1, -10, 60]}
    assert scores(chosen_task="0,2")["wsn"] == ["0,2", 1.5, 84]
    assert "chosen task 0 unless a row names its own" in cli("report").out


def test_a_report_on_one_task_draws_no_other(cli):
    revisit = [{"kind": "revisit", "task": 2}]
    stored(Path("results"), [result("leaf", chosen_task=0, events=revisit)])
    (axes,) = clbench.report(chosen_task=1).figures()["digits-paper-chosen-task"].axes
    _, mean, rings = axes.lines
    assert list(mean.get_ydata()[1:]) == [70, 60] and not len(rings.get_xdata())


def test_a_run_has_a_panel_for_each(cli):
    options = {"seeds": 1, "tasks": 4, "set": {"epochs": 1, "threshold": 0}}
    report = clbench.run(methods="leaf", chosen_task="0,1", **options)
    figures = report.figures()
    rings = [list(axes.lines[2].get_xdata()) for axes in figures["digits-paper-chosen-task"].axes]
    assert rings == [[2, 3], [3]] and len(figures["digits-paper-detector"].axes) == 4
    assert "--chosen-task 0,1 " in report.render("html", figures=False)
    assert clbench.report().results == report.results


@pytest.mark.slow
def test_leaf_keeps_the_contract_with_two():
    findings = clbench.check("leaf", chosen_task="0,1", set={"threshold": 0})
    assert {finding.outcome for finding in findings} == {"passed"}
