import pytest
import torch

import clbench
import helpers
import toys
from clbench.kit import evaluate
from clbench.planning import registry

METHODS = {name: registry.method(name).cls for name in helpers.METHODS}
TABLE_1 = ["agem", "gpm", "trgp", "cuber", "spg", "supsup", "ada_qpacknet", "wsn", "leaf"]


def learn_two_tasks(method):
    tasks = [toys.task(index) for index in range(2)]
    if method.traits.joint:
        method.learn_jointly(tasks)
    else:
        toys.learn(method, *tasks)
    return tasks


def eager(name):
    """Options with which each method's own step runs: CUBER's, in regime 3."""
    return {"trust_threshold": 0, "agreement": -1} if name == "cuber" else {}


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
    names = [n for n in fitting if n not in METHODS and not registry.method(n).cls.freezes_backbone]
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


@pytest.mark.parametrize("name", ["wsn", "gpm", "cuber", "agem", "spg", "supsup", "ada_qpacknet"])
def test_bf16_learns_and_keeps_the_state_in_fp32(name):
    rate = 0.2 if METHODS[name].Options().optimizer == "sgd" else 0.02
    method = toys.build(
        METHODS[name], lambda: toys.network(bf16=True), lr=rate, epochs=8, **eager(name)
    )
    task = learn_two_tasks(method)[1]
    assert evaluate(method.predict, task.validation, 1).accuracy > 90
    assert {p.dtype for p in method.network.parameters()} == {torch.float32}
