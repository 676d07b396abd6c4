"""Train and resume on the pretend device, and print each run's fault as JSON.

Its arguments are METHOD/SCENARIO pairs, where a method can be a file.
"""

import json
import sys
import tempfile
import traceback
from functools import partial

import torch

from clbench.commands.check import digests
from clbench.engine import machine
from clbench.engine.task_loop import Run
from clbench.storage import checkpoint
from devices.every_run import job_of, watching_steps
from devices.pretend import DEVICE, Pretend


def train_and_resume(job):
    unbroken = Run(job)
    while not unbroken.finished:
        unbroken.advance()
        if unbroken.learned == 2 or job.joint:
            checkpoint.save(job.folder.checkpoint, unbroken.snapshot())
    state = filter(torch.is_tensor, checkpoint.leaves(unbroken.method.state))
    assert not any(tensor.is_cpu for tensor in state), "`state` holds a CPU tensor"

    resumed = Run(job)
    resumed.resume()
    while not resumed.finished:
        resumed.advance()
    name = digests.difference(*map(digests.of_everything, (unbroken, resumed)))
    assert not name, f"a resumed run differs in {name}"


def fault_of(method, scenario):
    with tempfile.TemporaryDirectory() as out:
        job = job_of(method, scenario, str(DEVICE), out)
        try:
            with Pretend(), machine.reproducible(DEVICE, 1):
                train_and_resume(job)
        except Exception as error:
            return "".join(traceback.format_exception(error.__cause__ or error))
    return None


if __name__ == "__main__":
    with watching_steps(partial(setattr, Pretend, "in_step")):
        print(json.dumps({run: fault_of(*run.rsplit("/", 1)) for run in sys.argv[1:]}))
