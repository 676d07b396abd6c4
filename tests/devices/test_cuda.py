import pytest
import torch

import clbench
from clbench.engine import machine
from clbench.engine.task_loop import Run
from devices.every_run import RUNS, job_of, watching_steps

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(("method", "scenario"), RUNS)
def test_on_a_gpu_no_step_waits_for_the_device(method, scenario, tmp_path):
    def refuse_waiting(in_step):
        torch.cuda.set_sync_debug_mode("error" if in_step else "default")

    with machine.reproducible(torch.device("cuda")), watching_steps(refuse_waiting):
        run = Run(job_of(method, scenario, "cuda", tmp_path))
        while not run.finished:
            run.advance()
    assert run.result().peak_gpu_mb > 0


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("backbone", ["mlp", "lenet", "resnet18"])
def test_on_a_gpu_runs_repeat(backbone, precision, tmp_path):
    options = {"methods": "wsn,gpm,er", "seeds": 1, "tasks": 2, "set": {"epochs": 2}}
    options |= {"device": "cuda", "backbone": backbone, "precision": precision}
    first, second = (clbench.run(**options, out=tmp_path / name).results for name in "ab")
    assert len(first) == 3
    assert [run.curves for run in first] == [run.curves for run in second]
