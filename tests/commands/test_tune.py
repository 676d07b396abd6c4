import tomllib

import numpy as np
import pytest
from sklearn.datasets import load_digits

import clbench
from clbench import Between
from clbench.commands.tune import search
from clbench.data import from_tensors
from clbench.planning import registry
from clbench.storage.runs import read_result
from helpers import METHODS, result_files


def tune(rig, **options):
    return clbench.tune(**{"methods": [rig.method], "tasks": 1, "out": rig.out} | options)


def test_the_written_file_runs_the_best_settings_and_trials_stay_off_the_leaderboard(cli, tmp_path):
    fixed = "--protocol", "fast", "--set", "epochs=1", "--set", "wsn.capacity=0.5"
    flags = "--methods", "wsn,finetune", "--trials", 2, "--seed-list", 7, "--tasks", 1, *fixed
    outcome = cli("tune", *flags)
    assert outcome.status == 0
    assert "clbench run --config results/tuned-digits.toml" in outcome.out
    trials = list(map(read_result, result_files(tmp_path / "results" / "tuning")))
    assert sorted((run.method, run.seed, run.tasks) for run in trials) == [
        *[("finetune", 7, 1)] * 2,
        *[("wsn", 7, 1)] * 2,
    ]
    assert cli("status").out.count("(trial)") == 4

    report = clbench.run(config="results/tuned-digits.toml", seeds=1)
    assert len(report.results) == 2
    for run in report.results:
        own = [trial for trial in trials if trial.method == run.method]
        (same,) = [trial for trial in own if trial.settings == run.settings]
        assert same.validation_accuracy[-1] == max(trial.validation_accuracy[-1] for trial in own)
        assert (run.tasks, run.protocol) == (5, "fast")
    assert len((tmp_path / "results" / "leaderboard.csv").read_text().splitlines()) == 1 + 2
    assert len(clbench.report("results").results) == 2


def test_test_labels_change_nothing_that_is_chosen(rig):
    pixels, labels = load_digits(return_X_y=True)
    images, held = pixels.reshape(-1, 8, 8) / 16, labels[1400:]
    tunings, test_scores = [], []
    for name, test_labels in (("true", held), ("wrong", np.roll(held, 1))):
        data = from_tensors(images[:1400], labels[:1400], images[1400:], test_labels)
        tunings.append(tune(rig, dataset=[data], trials=9, out=rig.out / name))
        runs = map(read_result, result_files(rig.out / name / "tuning"))
        test_scores.append(sorted(run.accuracy[-1] for run in runs))
    true, wrong = tunings
    assert test_scores[0] != test_scores[1]
    assert len({trial.validation_accuracy for trial in true.trials}) > 1
    assert true.trials == wrong.trials
    assert true.config.read_bytes() == wrong.config.read_bytes()


def test_a_search_resumes_and_grows_whatever_the_number_of_jobs(rig):
    whole = tune(rig, trials=7, out=rig.out / "whole", jobs=2, threads=1)
    assert len(rig.learned()) == 7
    tune(rig, trials=4, isolate=True, threads=1)
    assert len(rig.learned()) == 4
    assert tune(rig, trials=7, isolate=True, threads=1).trials == whole.trials
    assert len(rig.learned()) == 3


def test_the_search_moves_towards_good_scores():
    rounds = search.adaptive({"x": Between(0.0, 1.0), "side": ["left", "right"]}, 41)
    points, tried = next(rounds)[1:], []
    scores = [None]
    with pytest.raises(StopIteration):
        while True:
            tried += points
            points = rounds.send(scores + [100 - 100 * abs(p["x"] - 0.8) for p in points])
            scores = []
    assert len(tried) == 40
    assert np.median([abs(point["x"] - 0.8) for point in tried[20:]]) < 0.15  # at random, 0.3


def test_a_grid_is_tried_whole_and_a_failed_trial_is_never_chosen(cli, rig):
    flags = "--grid", "lr=1e30,1e-9,0.01", "--grid", "steered.epochs=1,2", "--tasks", 1
    outcome = cli("tune", "--methods", rig.method, *flags, "--output", rig.folder / "best.toml")
    assert outcome.status == 1
    assert outcome.out.count("\nsteered ") == 6
    assert outcome.out.count("training diverged") == 2
    written = tomllib.loads((rig.folder / "best.toml").read_text(encoding="utf-8"))
    assert written["set"]["steered.lr"] == 0.01
    assert written["methods"] == [f"{rig.method}:Steered"]


def test_no_file_is_written_when_every_trial_fails(rig):
    tuning = tune(rig, grid={"lr": [1e30]})
    assert (tuning.best, tuning.config) == ({}, None)
    assert "nothing was chosen" in tuning.render()
    assert not list(rig.out.glob("*.toml"))


def test_a_budget_cuts_a_grid_alike_for_every_method(rig):
    grid = {"lr": [0.1, 0.01, 0.001], "batch_size": [32, 64]}
    tuning = tune(rig, methods=[rig.method, "finetune"], grid=grid, trials=2, set={"epochs": 1})
    assert [trial.method for trial in tuning.trials] == ["steered"] * 2 + ["finetune"] * 2
    assert [t.settings for t in tuning.trials[:2]] == [t.settings for t in tuning.trials[2:]]


@pytest.mark.parametrize("shape", [None, [2, 3]])
def test_awkward_values_survive_the_file(rig, shape):
    tuning = tune(rig, grid={"shape": [shape]}, set={"backbone.norm": "per_task"})
    (run,) = clbench.run(config=tuning.config, seeds=1, tasks=1, out=rig.out).results
    assert (run.settings["shape"], run.settings["backbone.norm"]) == (shape, "per_task")


def test_an_option_that_is_set_is_not_searched(rig):
    tuning = tune(rig, trials=2, set={"epochs": 1})
    assert [list(trial.settings) for trial in tuning.trials] == [["lr"], ["lr"]]


def test_every_method_declares_a_search_space_within_its_limits():
    for method in registry.METHODS.all():
        assert method.cls.search_space or method.name not in METHODS
        for key, values in method.cls.search_space.items():
            for value in (values.low, values.high) if isinstance(values, Between) else values:
                clbench.show(method.name, set={key: value})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trials", "0"], "trials='0' is refused"),
        (["--grid", "lr"], "KEY=VALUE"),
        (["--grid", "lr="], "is empty"),
        (["--grid", "lr=0.1,-1"], "lr='-1' is refused"),
        (["--grid", "capacty=0.1"], "Did you mean 'capacity'?"),
        (["--grid", "backbone.norm=batch"], "cannot be tuned"),
        (["--set", "lr=0.1"], "no search space"),
        (["--dataset", "digits,cifar100"], "one dataset"),
        (["--output", "."], "is a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, tmp_path, flags, cause):
    outcome = cli("tune", "--methods", "wsn", *flags)
    assert outcome.status == 2
    assert cause in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_method_with_no_options_has_one_trial(tmp_path):
    frozen = {"backbone": "mlp", "set": {"backbone.frozen": True}, "tasks": 1}
    tuning = clbench.tune(methods="simplecil,slda", trials=2, out=tmp_path, **frozen)
    assert [trial.method for trial in tuning.trials] == ["simplecil", "slda", "slda"]
    assert [*tuning.best] == ["simplecil", "slda"]
