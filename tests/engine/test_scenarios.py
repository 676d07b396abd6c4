"""Runs in the domain and class scenarios, on `digits`."""

import pytest
import torch

import clbench
from clbench import Method, UsageError
from clbench.engine.task_loop import Run
from clbench.storage import checkpoint
from helpers import planned_jobs

SHORT = {"seeds": 1, "set": {"epochs": 3}}


class Spy(Method):
    """Learns nothing, and notes what it is shown."""

    scenarios = ("domain", "class")

    def setup(self):
        self.calls, self.labels = [], []

    def learn(self, task):
        self.labels.append(task.train.y.unique().tolist())

    def predict(self, x, task_id):
        self.calls.append((x, task_id))
        return self.network.forward(x, task_id)


def finished(**options):
    (job,) = planned_jobs(prepare=True, seeds=1, **options)
    run = Run(job)
    while not run.finished:
        run.advance()
    return run


@pytest.mark.parametrize(
    ("scenario", "labels"), [("domain", [[0, 1]] * 2), ("class", [[0, 1], [2, 3]])]
)
def test_a_method_gets_no_id_and_no_batch_of_one_task(scenario, labels):
    run = finished(methods=Spy, scenario=scenario, tasks=2)
    assert run.method.labels == labels
    assert {task_id for _, task_id in run.method.calls} == {None}
    first = {image.tobytes() for image in run.benchmark.load(0, 0).test.pixels}
    is_first = [image.numpy().tobytes() in first for image in run.method.calls[-1][0]]
    assert 0.3 < sum(is_first[:40]) / 40 < 0.7
    assert len(run.method.network.mean) == 1


def test_the_accuracies_are_those_of_the_logits():
    run = finished(methods="der", scenario="class", tasks=3, set={"epochs": 1})
    for index in range(3):
        pixels, labels = run.benchmark.load(0, index).test
        logits = run.model.predict(torch.tensor(pixels).permute(0, 3, 1, 2)).numpy()
        plain = 100 * (logits.argmax(1) == labels + 2 * index).mean()
        masked = 100 * (logits[:, 2 * index : 2 * index + 2].argmax(1) == labels).mean()
        assert logits.shape[1] == 6
        assert run.history.accuracy[-1][index] == pytest.approx(plain)
        assert run.history.masked_accuracy[-1][index] == pytest.approx(masked)
    assert run.history.accuracy != run.history.masked_accuracy


def test_fine_tuning_keeps_one_task_of_five_and_replay_keeps_all(tmp_path):
    report = clbench.run(
        methods="finetune,DER++,multitask", scenario="class", seeds=1, out=tmp_path
    )
    acc = report.leaderboard.set_index("method").acc_mean
    assert acc["finetune"] == pytest.approx(20, abs=3)
    assert min(acc["derpp"], acc["multitask"]) > 85


def test_shared_statistics_come_from_what_was_trained_on_and_replayed():
    run = finished(methods="er", scenario="class", backbone="small_cnn", tasks=3, set={"epochs": 3})
    assert [len(rows) for rows in run.method.network.statistics.buffers()] == [1, 1]
    assert min(run.history.accuracy[-1]) > 75


@pytest.mark.parametrize("method", ["er", "agem"])
def test_a_replayed_tasks_own_statistics_follow_the_network(method):
    settings = {"epochs": 2, "memory_size": 1000}
    run = finished(methods=method, backbone="small_cnn", tasks=2, set=settings)
    network, memory = run.method.network, run.method.state["memory"]
    memory = memory.get("columns", memory)
    stored = memory["x"][(memory["task"] == 0) & memory["x"].flatten(1).bool().any(1)]
    inputs = network.trunk.conv1(network.normalised(stored, 0))
    first_layer, _ = network.statistics.buffers()
    torch.testing.assert_close(first_layer[0, 0], inputs.mean((0, 2, 3)), atol=0.005, rtol=0)


def test_scenarios_never_share_a_table(tmp_path):
    for scenario in ("task", "domain", "class"):
        clbench.run(methods="finetune", scenario=scenario, tasks=2, out=tmp_path, **SHORT)
    report = clbench.report(tmp_path)
    assert sorted(report.leaderboard.scenario) == ["class", "domain", "task"]
    assert report.render().count("Method") == 3
    assert report.render().count("BWT_tc") == report.render().count("Masked") == 1
    assert report.render("latex").count(r"\begin{tabular}") == 3
    assert "--scenario class" in report.render("html", figures=False)


@pytest.mark.parametrize(("scenario", "name"), [("class", "3"), ("domain", "1 or 3")])
def test_a_kept_model_classifies_with_no_task_id(scenario, name, tmp_path):
    options = {"methods": "er", "scenario": scenario, "tasks": 2, "out": tmp_path}
    clbench.run(**options, keep_model=True, **SHORT)
    model = clbench.load_model(next(tmp_path.rglob("model.safetensors")))
    pixels, labels = Run(*planned_jobs(**options, **SHORT)).benchmark.load(0, 1).test
    threes = torch.tensor(pixels[labels == 1]).permute(0, 3, 1, 2)
    assert model.classify(threes).count(name) > 0.8 * len(threes)
    with pytest.raises(UsageError, match="takes no task_id"):
        model.predict(threes, 1)


def test_a_carried_optimiser_survives_a_restart(tmp_path):
    options = {"methods": "finetune", "scenario": "class", "tasks": 2, "out": tmp_path}
    options["set"] = {"epochs": 1, "carry_optimizer": True}
    (job,) = planned_jobs(prepare=True, seeds=1, **options)
    stopped, resumed = Run(job), Run(job)
    stopped.advance()
    checkpoint.save(job.folder.checkpoint, stopped.snapshot())
    resumed.resume()
    resumed.advance()
    assert torch.equal(resumed.method.network.head(0), finished(**options).method.network.head(0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "wsn", "scenario": "class"}, "wsn does not fit the class scenario"),
        ({"methods": "leaf", "set": {"data.validation": 0}}, "a run with no validation data"),
        ({"methods": "wsn", "set": {"carry_optimizer": True}}, "would change the weights"),
        ({"methods": "icarl"}, "Its scenario is class"),
        ({"methods": "wsn", "set": {"backbone.shared_head": True}}, "not fit a shared head"),
        ({"scenario": "class", "dataset": "rotated_mnist"}, "no meaning on rotated_mnist"),
        ({"scenario": "domain", "set": {"data.tasks": 3}}, "these have 4, 3, 3"),
        ({"set": {"backbone.future_classes": True}}, "needs --scenario class"),
        (
            {"scenario": "class", "backbone": "small_cnn", "set": {"backbone.norm": "batch"}},
            "can tell its task",
        ),
    ],
)
def test_what_does_not_fit_is_refused_with_the_reason(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        clbench.run(**options, seeds=1, out=tmp_path)


def test_all_leaves_out_and_names_what_does_not_fit(tmp_path, caplog):
    clbench.prepare("digits")
    options = {"scenario": "domain", "set": {"agem.memory_size": 4}, "out": tmp_path}
    listed = clbench.run(methods="all", dry_run=True, seeds=1, **options).status.runs
    assert {run.spec.method for run in listed} == {
        *("der", "derpp", "er", "ewc", "finetune", "gpm", "lwf", "mas", "multitask", "sgp", "si")
    }
    assert "do not fit the domain scenario: ada_qpacknet, cuber" in caplog.text
    assert "Left out agem on mlp: memory_size=4 is too small" in caplog.text


def test_a_run_needs_no_validation_data(tmp_path):
    settings = {"data.validation": "none", "epochs": 2}
    (run,) = clbench.run(methods="finetune", set=settings, seeds=1, tasks=2, out=tmp_path).results
    assert run.validation_accuracy == [[None], [None, None]]
    assert [curve.kept_epoch for curve in run.curves] == [2, 2]
    assert "svg+xml" in clbench.report(tmp_path).render("html")
    with pytest.raises(UsageError, match="tune ranks trials on validation data"):
        clbench.tune(methods="finetune", set=settings, out=tmp_path)
