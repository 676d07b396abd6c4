"""Progress, TensorBoard and the callback."""

import re
import subprocess
import sys

import pytest

import clbench
from clbench.core import errors
from clbench.kit import training_log
from clbench.launchers import progress
from helpers import planned_jobs

EPOCH = {"kind": "epoch", "label": "", "epochs": 200, "loss": 1.0, "validation_accuracy": 50.0}


def test_off_a_terminal_progress_is_plain_lines(rig, capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    rig.run()
    out, err = capsys.readouterr()
    assert out == ""
    assert all(line.isprintable() for line in err.split("\n"))
    assert "[1/1] steered on digits, seed 0: task 2/3, again epoch 1/2, validation" in err
    assert " s left\n" in err
    assert "On this CPU" not in err


def test_a_terminal_shows_all_runs_in_one_display(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    jobs = planned_jobs(methods="wsn", seeds=2)
    with progress.Progress(jobs) as show:
        for number, job in enumerate(jobs):
            show(job, EPOCH | {"task": number, "epoch": 3, "seconds": 0.01})
        capsys.readouterr()
        show.live.refresh()
        frame = capsys.readouterr().err
    assert "[1/2] wsn on digits, seed 0: task 1/5, epoch 3/200" in frame
    assert "[2/2] wsn on digits, seed 1: task 2/5, epoch 3/200" in frame


@pytest.mark.parametrize("protocol", ["paper", "fast"])
def test_a_long_cpu_run_says_so_once_after_its_first_epoch(capsys, protocol):
    (job,) = planned_jobs(methods="wsn", seeds=1, device="cpu", protocol=protocol)
    with progress.Progress([job]) as show:
        show(job, EPOCH | {"task": 0, "epoch": 1, "seconds": 18.0})
        notice = capsys.readouterr().err
        show(job, EPOCH | {"task": 0, "epoch": 2, "seconds": 18.0})
    assert "takes about 5.0 h" in notice  # 5 tasks of 200 epochs of 18 s
    assert ("--protocol fast" in notice) == (protocol == "paper")
    assert "takes about" not in capsys.readouterr().err


def status(method, *events):
    (job,) = planned_jobs(methods=method, seeds=1)
    with progress.Progress([job]) as show:
        for event in events:
            show(job, event)
        return show.active[job.spec.identity].status


def test_progress_moves_within_an_epoch(rig, capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(training_log, "SECONDS_BETWEEN_REPORTS", 0)
    heard = set()
    rig.run(tasks=1, callback=lambda run, event: heard.add(event["kind"]))
    assert "task 1/1, epoch 2/2 (50%), validation" in capsys.readouterr().err
    assert "steps" not in heard
    early = {"kind": "steps", "label": "", "task": 4, "epoch": 1, "epochs": 2, "share": 0.25}
    assert status("wsn", early | {"seconds": 5.0}) == "task 5/5, epoch 1/2 (25%), 35 s left"


def test_the_whole_sweep_is_estimated_from_each_rows_own_runs():
    jobs = planned_jobs(methods="wsn,gpm,finetune", seeds=2)
    with progress.Progress(jobs) as show:
        assert show.sweep_seconds_left() is None
        for job, seconds in zip(jobs, (0.1, 0.3), strict=False):  # two at once
            show(job, EPOCH | {"task": 0, "epoch": 0, "seconds": seconds})
        assert show.sweep_seconds_left() == pytest.approx(2 * (100 + 300 + 200) / 2, rel=0.1)


@pytest.mark.slow
def test_a_breakpoint_stops_in_the_method_and_reads_the_commands_input(tmp_path):
    path = clbench.new_method(tmp_path / "mine")
    learn = "def learn(self, task: Task) -> None:\n"
    path.write_text(path.read_text().replace(learn, f"{learn}        breakpoint()\n"))
    done = subprocess.run(
        [sys.executable, "-m", "clbench", "run", "--methods", path, "--seeds", "1", "--tasks", "1"],
        input="p 1000 + len(task.classes)\ncontinue\n",
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "learn()" in done.stderr and "1002" in done.stderr


def test_status_gives_folders_and_dates_and_tells_stopped_from_never_started(cli):
    def interrupt(run, event):
        if run.seed == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clbench.run(methods="wsn", seeds=3, tasks=1, set="epochs=1", callback=interrupt)
    done, stopped, waiting = cli("status").out.splitlines()[2:5]
    dated = r"\d{4}-\d\d-\d\d \d\d:\d\d +results/runs/digits/paper/wsn-\w+/seed"
    assert re.search(f"{dated}0", done) and re.search(f"{dated}1 +Stopped", stopped)
    assert "Never started" in waiting and not re.search(dated, waiting)


def test_a_joint_run_has_only_its_own_epochs_left():
    shown = status("multitask", EPOCH | {"task": 0, "epoch": 190, "seconds": 2.0})
    assert shown == "all tasks, epoch 190/200, validation 50.0%, 20 s left"


def test_a_last_task_that_outlasts_the_others_still_has_time_left():
    earlier = {"kind": "task", "seconds": 30.0}
    shown = status("wsn", earlier, EPOCH | {"task": 4, "epoch": 5, "seconds": 12.0})
    assert shown.endswith(", 12 s left")


@pytest.mark.parametrize(("pace", "left"), [(1, "15 s"), (5, "75 s"), (0.2, "3.0 s")])
def test_the_time_left_follows_the_pace_of_the_current_task(pace, left):
    first = [EPOCH | {"task": 0, "epoch": epoch, "seconds": 1.0} for epoch in (1, 2, 3, 4)]
    second = EPOCH | {"task": 1, "epoch": 1, "seconds": pace}
    shown = status("agem", *first, {"kind": "task", "seconds": 4.0}, second)
    assert shown.endswith(f", {left} left")  # 3 epochs of this task, and 4 of three more


def test_tensorboard_and_the_callback_get_the_same_events(rig):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = []
    (result,) = rig.run(tensorboard=True, callback=lambda run, event: events.append(event)).results
    a_task = ["epoch"] * 4 + ["task"]
    assert [event["kind"] for event in events] == ["started", *a_task * 3, "finished"]
    assert [event["accuracy"] for event in events if event["kind"] == "task"] == result.accuracy

    board = EventAccumulator(str(*rig.files("tensorboard"))).Reload()
    losses = [event["loss"] for event in events if event["kind"] == "epoch" and event["task"] == 1]
    logged = board.Scalars("task1/loss") + board.Scalars("task1/again/loss")
    assert [point.value for point in logged] == pytest.approx(losses)
    by_step = {point.step: point.value for point in board.Scalars("accuracy/task1")}
    assert by_step == pytest.approx({1: result.accuracy[1][1], 2: result.accuracy[2][1]})


def test_the_callback_hears_from_workers_in_the_callers_process(rig):
    heard = []
    rig.run(seeds=2, jobs=2, callback=lambda run, event: heard.append((run.seed, event["kind"])))
    assert [heard.count((seed, "epoch")) for seed in (0, 1)] == [12, 12]
    assert heard[-1][1] == "finished"


def test_a_broken_callback_is_reported_once_and_stops_nothing(rig, caplog):
    assert len(rig.run(tasks=1, callback=lambda run, event: 1 / 0).results) == 1
    assert caplog.text.count("The callback failed") == 1


def test_a_missing_extra_is_named_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    with pytest.raises(clbench.UsageError, match="pip install tensorboard"):
        clbench.run(tensorboard=True, out=tmp_path / "out")
    with pytest.raises(clbench.UsageError, match="pip install optuna tomlkit"):
        clbench.tune(out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_status_of_a_folder_with_no_runs(cli):
    assert cli("status", "nowhere") == (
        2,
        "",
        "error: no runs in nowhere, which is not a folder.\n",
    )
