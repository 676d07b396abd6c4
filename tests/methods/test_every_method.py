import pytest
import torch

import clbench
import helpers
import toys
from clbench import Split
from clbench.kit import evaluate
from clbench.planning import registry

METHODS = {name: registry.method(name).cls for name in helpers.METHODS}
TABLE_1 = ["agem", "gpm", "trgp", "cuber", "spg", "supsup", "ada_qpacknet", "wsn", "leaf"]
# Operations that make a GPU finish its queue and answer the host.
HOST_READS = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "nonzero"),
    *("masked_select", "masked_scatter_", "_unique2", "unique_consecutive", "bincount"),
    *("repeat_interleave", "index with a mask", "tolist", "numpy", "cpu"),
}


def learn_two_tasks(method, device="cpu"):
    tasks = [toys.task(index, device=device) for index in range(2)]
    if method.traits.joint:
        method.learn_jointly(tasks)
    else:
        toys.learn(method, *tasks)
    return tasks


def eager(name):
    """Options with which each method's own step runs: CUBER's, in regime 3."""
    return {"trust_threshold": 0, "agreement": -1} if name == "cuber" else {}


def watch_steps(monkeypatch, begin, end):
    """Call `begin` before each epoch's first batch is drawn, and `end` after its last step."""
    batches = Split.training_batches

    def watched(*arguments):
        begin()
        try:
            yield from batches(*arguments)
        finally:
            end()

    monkeypatch.setattr(Split, "training_batches", watched)


@pytest.fixture(scope="module")
def on_digits(tmp_path_factory):
    report = clbench.run(methods=list(METHODS), seeds=1, out=tmp_path_factory.mktemp("all"))
    return {result.method: result for result in report.results}


@pytest.mark.parametrize("name", METHODS)
def test_each_method_learns_digits(name, on_digits):
    rows = on_digits[name].accuracy
    assert sum(rows[-1]) / 5 > (70 if name == "finetune" else 90)
    if METHODS[name].traits.forget_free:
        assert rows[-1][1:] == [rows[task][task] for task in range(1, 5)]


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["task", "domain", "class"])
def test_each_classic_method_learns_digits(scenario, tmp_path):
    fitting = [m.name for m in clbench.available("methods") if scenario in m.scenarios]
    names = [name for name in fitting if name not in METHODS]
    report = clbench.run(methods=names, scenario=scenario, seeds=1, out=tmp_path)
    assert len(report.results) == len(names)
    for run in report.results:
        acc = sum(run.accuracy[-1]) / 5
        if scenario == "class" and "memory_size" not in run.settings:
            assert 12 < acc < 40, run.method  # with no memory, little but the last task stays
        else:
            assert acc > {"task": 90, "domain": 65, "class": 75}[scenario], run.method


@pytest.mark.parametrize("name", TABLE_1)
def test_each_method_of_the_paper_shows_its_work(name, on_digits):
    assert on_digits[name].accuracy != on_digits["finetune"].accuracy
    assert {event["task"] for event in on_digits[name].events} == set(range(5))


@pytest.mark.parametrize("name", TABLE_1)
def test_no_method_is_fine_tuning_in_disguise(name):
    method = toys.build(METHODS[name], lr=0.3)
    plain = toys.build(METHODS["finetune"], lr=0.3, optimizer=method.options.optimizer)
    for each in (method, plain):
        toys.learn(each, 0, 1, 2)
    assert not toys.same(toys.parameters(method), toys.parameters(plain))


def test_an_option_name_has_one_meaning():
    meanings = {}
    for listing in clbench.available("methods"):
        for setting in clbench.show(listing.name).settings:
            assert setting.meaning
            assert meanings.setdefault(setting.key, setting.meaning) == setting.meaning


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"multitask"}))
def test_a_step_reads_nothing_back_to_the_host(name, monkeypatch):
    """On the path that a GPU takes, which the toy tensors are too small to leave."""
    seen, marks = toys.Operations(), []
    for reader in ("tolist", "numpy", "cpu"):  # these pass the dispatcher by
        original = getattr(torch.Tensor, reader)

        def noted(tensor, reader=reader, original=original):
            seen.names.append(reader)
            return original(tensor)

        monkeypatch.setattr(torch.Tensor, reader, noted)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    watch_steps(monkeypatch, *[lambda: marks.append(len(seen.names))] * 2)

    method = toys.build(METHODS[name], lambda: toys.network(per_task_norm=True), **eager(name))
    with seen:
        learn_two_tasks(method)
    in_steps = {op for i in range(0, len(marks), 2) for op in seen.names[marks[i] : marks[i + 1]]}
    assert "convolution_backward" in in_steps
    assert in_steps & HOST_READS == set()
    assert set(seen.names) & HOST_READS


@pytest.mark.cuda
@pytest.mark.parametrize("name", METHODS)
def test_on_a_gpu_no_step_waits_for_the_device(name, monkeypatch):
    set_mode = torch.cuda.set_sync_debug_mode
    watch_steps(monkeypatch, lambda: set_mode("error"), lambda: set_mode("default"))
    method = toys.build(METHODS[name], lambda: toys.network().cuda(), **eager(name))
    tasks = learn_two_tasks(method, "cuda")
    assert method.predict(tasks[0].validation.x, 0).isfinite().all()


@pytest.mark.cuda
@pytest.mark.parametrize("backbone", ["mlp", "lenet", "resnet18"])
def test_on_a_gpu_runs_repeat_and_measure_their_memory(backbone, tmp_path):
    options = {"methods": "all", "seeds": 1, "tasks": 2, "device": "cuda", "backbone": backbone}
    first, second = (clbench.run(**options, out=tmp_path / name).results for name in "ab")
    assert len(first) >= len(METHODS)
    assert [run.curves for run in first] == [run.curves for run in second]
    assert all(run.peak_gpu_mb > 0 for run in first)


@pytest.mark.parametrize("name", ["wsn", "gpm", "cuber", "agem", "spg", "supsup", "ada_qpacknet"])
def test_bf16_learns_and_keeps_the_state_in_fp32(name):
    rate = 0.2 if METHODS[name].Options().optimizer == "sgd" else 0.02
    method = toys.build(
        METHODS[name], lambda: toys.network(bf16=True), lr=rate, epochs=8, **eager(name)
    )
    task = learn_two_tasks(method)[1]
    assert evaluate(method.predict, task.validation, 1).accuracy > 90
    assert {p.dtype for p in method.network.parameters()} == {torch.float32}
