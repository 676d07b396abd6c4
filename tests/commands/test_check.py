from pathlib import Path

import pytest

import clbench
from helpers import METHODS

BUILT_IN = [listing for listing in clbench.available("methods") if listing.origin == "clbench"]
FAULTY = Path(__file__).with_name("faulty.py")
# Each faulty method: the checks that it fails, and what the first of them says.
FAULTS = {
    "Idle": ([1], "on task 1, just after learning it"),
    "Crashing": ([1], 'self.state["never set"] += 1'),
    "OwnGenerator": ([2, 3], "A second run of seed 0 differs in network['heads.0.weight']"),
    "CountsOnItsClass": ([2, 3], "Keep nothing in class attributes"),
    "FixedStart": ([2], "Seeds 0 and 1 start from the same weights"),
    "KeepsAnAttribute": ([3], "These are not saved: self.previous."),
    "KeepsASet": ([3], "state['seen'] is a set"),
    "PrunesInPredict": ([4], "Predicting changed network['trunk.fc1.weight']"),
    "DropsOutInPredict": ([3, 4], "the logits of task"),
    "ReadsTestLabels": ([5], "Other test images and labels changed network['heads.0.weight']"),
    "TrainsBiases": ([6], "Learning task 1 changed the logits of task 0"),
    "ThreeClasses": ([7], "logits.new_zeros(3)"),
    "OwnBatches": ([7], "join a lone last image"),
}


def test_the_methods_of_the_leaf_paper_keep_the_contract():
    findings = clbench.check(METHODS, scenario="task")

    assert len(findings) == 7 * len(METHODS)
    assert [finding for finding in findings if finding.outcome == "failed"] == []
    assert {finding.number for finding in findings if finding.outcome == "skipped"} == {6}
    forget_free = {f.method for f in findings if (f.number, f.outcome) == (6, "passed")}
    assert forget_free >= {"wsn", "leaf", "leaf_ncd", "supsup", "ada_qpacknet", "independent"}


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["task", "domain", "class"])
def test_every_built_in_method_keeps_it_in_each_of_its_scenarios(scenario):
    names = [m.name for m in BUILT_IN if scenario in m.scenarios]
    names = [name for name in names if scenario != "task" or name not in METHODS]
    findings = clbench.check(names, scenario=scenario)

    assert len(findings) == (7 if scenario == "task" else 8) * len(names)
    assert [finding for finding in findings if finding.outcome == "failed"] == []


def test_a_method_that_guesses_the_task_from_its_batch_fails():
    findings = clbench.check(f"{FAULTY}:CentresItsBatch")

    failed = [(f.method, f.number) for f in findings if f.outcome == "failed"]
    assert failed == [("centres_its_batch, domain scenario", 8)]
    assert len(findings) == 7 + 8


@pytest.mark.slow
def test_a_prompt_method_that_votes_over_its_batch_fails():
    findings = clbench.check(f"{FAULTY}:VotesOverItsBatch")

    assert (findings[-1].number, findings[-1].outcome) == (8, "failed")
    assert "Images get other logits" in findings[-1].detail


def test_each_faulty_method_fails_its_own_check():
    findings = clbench.check([f"{FAULTY}:{name}" for name in FAULTS])

    failures = {name: [] for name in FAULTS}
    for index, finding in enumerate(findings):
        if finding.outcome == "failed":
            failures[list(FAULTS)[index // 7]].append(finding)
    numbers = {name: [finding.number for finding in own] for name, own in failures.items()}
    assert numbers == {name: expected for name, (expected, _) in FAULTS.items()}
    for name, (_, words) in FAULTS.items():
        assert words in failures[name][0].detail


def test_a_failure_exits_with_1_and_skips_what_needs_a_run(cli):
    status, out, _ = cli("check", f"{FAULTY}:Crashing")

    assert status == 1
    assert "FAILED   1." in out and "faulty.py, line" in out
    assert out.count("skipped") == 6


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["wsm"], "Did you mean 'wsn'?"),
        (["missing.py"], "there is no file"),
        (["wsn", "--set", "capacity=2"], "capacity='2' is refused"),
    ],
)
def test_bad_input_is_not_a_failed_check(cli, arguments, words):
    status, out, err = cli("check", *arguments)

    assert (status, out) == (2, "")
    assert words in err


def test_a_class_is_refused_since_a_new_process_cannot_load_it():
    class Local(clbench.Method):
        pass

    with pytest.raises(clbench.UsageError, match="its name or its file"):
        clbench.check(Local)
