"""What a GPU would refuse, found without one."""

import json
import os
import subprocess
import sys

import pytest

from clbench.core.identity import SCENARIOS
from devices.every_run import RUNS
from helpers import ROOT

pytestmark = pytest.mark.slow

FAULTY = """
import torch
from clbench import Method
from clbench.kit import fit

class Faulty(Method):
    def learn(self, task):
        def loss(batch):
            logits = self.network.forward(batch.x, batch.task_id)
            {line}
            return logits.square().mean()

        fit(self.network, task, self.options, loss=loss)
"""
FAULTS = {
    "logits = logits + torch.ones(3)": "mixes the device with a CPU tensor",
    "logits.sum().item()": "wait for the device",
    "logits[batch.y == 0]": "wait for the device",
    "torch.tensor([1, 2], device=logits.device)": "wait for the device",
    "logits.detach().numpy()": "cannot become an array",
    "logits.detach().histc()": "no deterministic form",
    "self.state['count'] = torch.zeros(1)": "holds a CPU tensor",
}


def faults_of(runs):
    done = subprocess.run(
        [sys.executable, "-m", "devices.on_pretend", *runs],
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_method_trains_and_resumes_there(scenario):
    runs = [f"{method}/{scenario}" for method, own in RUNS if own == scenario]
    assert faults_of(runs) == dict.fromkeys(runs)


def test_it_finds_each_kind_of_fault(tmp_path):
    files = [tmp_path / f"faulty{number}.py" for number in range(len(FAULTS))]
    for file, line in zip(files, FAULTS, strict=True):
        file.write_text(FAULTY.format(line=line))
    found = faults_of(f"{file}/task" for file in files)
    for message, fault in zip(FAULTS.values(), found.values(), strict=True):
        assert message in (fault or "no fault")
