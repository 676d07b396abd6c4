"""Whatever happens to a run, repeating the command does only what is missing."""

import csv
import shutil

import numpy as np
import pytest

import clbench
from clbench.data import from_tensors
from clbench.engine import training
from clbench.storage.runs import read_result
from launchers.rig import matrices


def interrupt_after(task):
    def callback(run, event):
        if event["kind"] == "task" and event["task"] == task:
            raise KeyboardInterrupt

    return callback


def leaderboard(out):
    with (out / "leaderboard.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("mishap", "error", "scraps"),
    [
        ("die", "killed by signal 9", 0),
        ("die_saving", "killed by signal 9", 1),
        ("fill_disk", "cannot write", 0),
    ],
)
def test_a_mishap_loses_no_finished_task(cli, rig, mishap, error, scraps):
    rig.order(**{mishap: 2})
    failed = cli("run", *rig.flags())
    assert failed.status == 1
    assert error in failed.err
    assert len(rig.files(".*.partial")) == scraps

    rig.order()
    rig.learned()
    repeated = cli("run", *rig.flags())
    assert repeated.status == 0
    assert "continues after task 2/3" in repeated.err
    assert rig.learned() == [2]
    assert [path.name for path in rig.files("*") if path.is_file()] == ["result.json"]
    assert matrices(rig.out) == rig.unbroken()


def test_an_interrupted_call_keeps_its_work_and_writes_the_leaderboard(rig, caplog):
    def callback(run, event):
        if run.seed == 1:
            interrupt_after(0)(run, event)

    with pytest.raises(KeyboardInterrupt):
        rig.run(seeds=2, callback=callback)
    assert "Finished tasks are kept" in caplog.text
    assert [row["seeds"] for row in leaderboard(rig.out)] == ["1"]
    rig.learned()
    rig.run(seeds=2)
    assert rig.learned() == [1, 2]


def test_forty_tasks_stay_in_numeric_order_through_a_checkpoint(tmp_path):
    labels = np.arange(80).repeat(10)
    images = np.random.default_rng(0).integers(256, size=(len(labels), 4, 4))
    options = {"methods": "wsn", "seeds": 1, "set": {"epochs": 1, "data.tasks": 40}}
    options |= {"dataset": from_tensors(images, labels), "out": tmp_path, "keep_model": True}
    with pytest.raises(KeyboardInterrupt):
        clbench.run(**options, callback=interrupt_after(24))
    (run,) = clbench.run(**options).results
    assert run.accuracy[-1] == [row[-1] for row in run.accuracy]
    assert len(set(run.accuracy[-1])) > 2
    model = clbench.load_model(next(tmp_path.rglob("model.safetensors")))
    assert model.class_names == [(str(2 * task), str(2 * task + 1)) for task in range(40)]


def test_more_seeds_train_only_the_new_ones(rig):
    rig.run(seeds=3, tasks=1)
    assert rig.learned() == [0] * 3
    assert len(rig.run(seeds=5, tasks=1).results) == 5
    assert rig.learned() == [0] * 2


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "meth', b"[]", b'{"format": 1}', b"\xff"])
def test_a_damaged_result_is_named_and_set_aside(rig, caplog, damage):
    rig.run(tasks=1)
    before, (path,) = matrices(rig.out), rig.files("result.json")
    path.write_bytes(damage)
    assert rig.run(tasks=1, dry_run=True).status.counts == {"missing": 1}
    assert path.read_bytes() == damage

    rig.run(tasks=1)
    assert f"{path} is damaged" in caplog.text
    assert path.with_name("result.json.damaged-1").read_bytes() == damage
    assert matrices(rig.out) == before


@pytest.mark.parametrize("spoil", [lambda old: old[:-100], lambda old: old[:-9] + b"flipped!!"])
def test_a_damaged_checkpoint_is_named_and_set_aside(cli, rig, spoil):
    with pytest.raises(KeyboardInterrupt):
        rig.run(callback=interrupt_after(1))
    (path,) = rig.files("checkpoint.safetensors")
    path.write_bytes(damaged := spoil(path.read_bytes()))
    repeated = cli("run", *rig.flags())
    assert repeated.status == 0
    assert f"{path} is damaged" in repeated.err
    assert path.with_name("checkpoint.safetensors.damaged-1").read_bytes() == damaged
    assert matrices(rig.out) == rig.unbroken()


def test_another_runs_files_are_not_taken_for_this_ones(rig, caplog):
    with pytest.raises(KeyboardInterrupt):
        rig.run(callback=interrupt_after(1))
    (checkpoint,) = rig.files("checkpoint.safetensors")
    other = shutil.copytree(checkpoint.parent, checkpoint.parent.with_name("seed1"))
    rig.run()
    shutil.copy(*rig.files("result.json"), other)
    rig.learned()
    rig.run(seeds=2)
    assert caplog.text.count("belongs to another run") == 2
    assert rig.learned() == [0, 1, 2]
    assert read_result(other / "result.json").seed == 1


def test_a_checkpoint_left_beside_its_result_is_dropped(rig):
    with pytest.raises(KeyboardInterrupt):
        rig.run(callback=interrupt_after(1))
    leftovers = {path: path.read_bytes() for path in rig.files("*.*")}
    rig.run()
    for path, content in leftovers.items():
        path.write_bytes(content)
    rig.run()
    assert [path.name for path in rig.files("*.*")] == ["result.json"]


def test_a_diverging_run_fails_alone(cli, tmp_path):
    settings = "--set", "epochs=2", "--set", "finetune.lr=1e30"
    outcome = cli("run", "--methods", "finetune,wsn", "--seeds", 1, "--tasks", 2, *settings)
    assert outcome.status == 1
    assert "finetune on digits, seed 0: failed: task 0: training diverged in epoch 1" in outcome.err
    assert [row["method"] for row in leaderboard(tmp_path / "results")] == ["wsn"]

    status = cli("status").out
    (log,) = (tmp_path / "results").rglob("error.log")
    assert "2 runs: 1 done, 1 failed." in status
    assert "diverged in epoch 1" in status
    assert f"Log: {log.relative_to(tmp_path)}" in status


def test_the_order_of_methods_changes_nothing(tmp_path):
    for order in ("finetune,wsn", "wsn,finetune"):
        clbench.run(methods=order, seeds=1, tasks=2, set={"epochs": 2}, out=tmp_path / order)
    assert len(matrices(tmp_path / order)) == 2
    assert matrices(tmp_path / "finetune,wsn") == matrices(tmp_path / "wsn,finetune")


def test_runs_that_differ_are_never_pooled(rig):
    changes = [
        {},
        {"set": {"lr": 0.02}},
        {"set": {"backbone.norm": "per_task"}, "backbone": "small_cnn"},
        {"set": {"backbone.norm": "batch"}, "backbone": "small_cnn"},
        {"protocol": "fast"},
        {"precision": "bf16"},
        {"tasks": 2},
    ]
    for change in changes:
        rig.run(**{"tasks": 1} | change)
    with open(rig.method, "a") as source:  # noqa: PTH123
        source.write("# edited\n")
    rig.run(tasks=1)
    assert [row["seeds"] for row in leaderboard(rig.out)] == ["1"] * (len(changes) + 1)


def test_a_config_file_sweeps_listed_values_and_a_dry_run_lists_them(cli, tmp_path):
    (tmp_path / "sweep.toml").write_text(
        'methods = "wsn"\nseeds = 2\ntasks = 1\n[set]\nepochs = 1\nwsn.capacity = [0.1, 0.5]\n'
    )
    listed = cli("run", "--config", "sweep.toml", "--dry-run")
    assert listed.status == 0
    assert [line.split() for line in listed.out.splitlines()[2:6]] == [
        ["missing", "wsn", "digits", "paper", seed, f"capacity={capacity}", "Never", "started."]
        for capacity in (0.1, 0.5)
        for seed in "01"
    ]
    assert not (tmp_path / "results").exists()

    clbench.run(config="sweep.toml", seeds=1)
    rows = leaderboard(tmp_path / "results")
    assert sorted(row["variant"] for row in rows) == [
        f"capacity={capacity}, epochs=1" for capacity in (0.1, 0.5)
    ]
    assert "4 runs: 2 done, 2 missing." in cli("run", "--config", "sweep.toml", "--dry-run").out


def test_a_long_sequence_saves_quick_tasks_together_and_still_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(training._Checkpoints, "ALWAYS_SAVED_TASKS", 2)
    monkeypatch.setattr(training._Checkpoints, "WORK_FOR_EACH_SAVE", 1e9)
    monkeypatch.setattr(training._Checkpoints, "MOST_UNSAVED_SECONDS", 1e9)
    options, starts = {"methods": "wsn", "seeds": 1, "set": "epochs=1"}, []

    def interrupt_once(run, event):
        starts.extend([event["task"]] if event["kind"] == "started" else [])
        if event.get("task") == 4 and len(starts) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clbench.run(**options, out=tmp_path / "a", callback=interrupt_once)
    clbench.run(**options, out=tmp_path / "a", callback=interrupt_once)
    clbench.run(**options, out=tmp_path / "b")
    assert starts == [0, 2] and matrices(tmp_path / "a") == matrices(tmp_path / "b")
