"""What a method does wrong either changes no score, or fails with its cause."""

from pathlib import Path

import pytest
import torch

import clbench
from clbench.kit import fit
from clbench.storage import checkpoint

QUICK = {"seeds": 1, "tasks": 2, "set": {"epochs": 2}}


class Plain(clbench.Method):
    def learn(self, task):
        fit(self.network, task, self.options)


class EditsItsInput(Plain):
    def predict(self, x, task_id):
        logits = super().predict(x, task_id)
        x.zero_()
        return logits


class LeavesDropoutOn(Plain):
    def learn(self, task):
        super().learn(task)
        self.network.train()


class GivesEveryHead(Plain):
    def predict(self, x, task_id):
        return torch.cat([self.network(x, task) for task in range(self.task_count)], 1)


def test_no_method_can_change_what_it_is_scored_on(tmp_path):
    methods = [Plain, EditsItsInput, LeavesDropoutOn]
    plain, *others = clbench.run(
        methods=methods, backbone="small_cnn", out=tmp_path, **QUICK
    ).results
    assert [run.accuracy for run in others] == [plain.accuracy] * 2


def test_logits_of_another_width_fail_the_run(tmp_path):
    (run,) = clbench.run(methods=[GivesEveryHead], out=tmp_path, **QUICK).unfinished
    assert "10) for" in run.error and "which has 2 classes" in run.error


@pytest.mark.parametrize(("function", "status"), [("setup", 2), ("learn", 1), ("notes", 1)])
def test_an_exit_is_a_failure_that_shows_its_line(cli, function, status):
    Path("quits.py").write_text(
        "import sys, clbench\nclass Quits(clbench.Method):\n    def learn(self, task): pass\n"
        f"    def {function}(self, *task): sys.exit(0)\n"
    )
    outcome = cli("run", "--methods", "quits.py", "--seeds", 1, "--tasks", 1)
    assert outcome.status == status
    assert "quits.py, line 4" in outcome.err


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (lambda: torch.eye(2).to_sparse(), r"state\['kept'\] is a tensor .* torch.sparse_coo"),
        (lambda: torch.ones(2, dtype=torch.complex128), "complex128"),
        (lambda: "x" * 10**8, "too large to save"),
    ],
)
def test_state_that_no_checkpoint_can_hold_is_named(tmp_path, value, cause):
    tree = {"state": {"kept": value()}}
    assert checkpoint.megabytes(tree) == 0
    with pytest.raises(clbench.RunError, match=cause):
        checkpoint.save(tmp_path / "tree", tree)
    assert not list(tmp_path.iterdir())
