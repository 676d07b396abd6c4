"""The devices and threads that a command's runs get."""

import os
from typing import NamedTuple

import torch

from clbench import machine, sbatch
from clbench.errors import UsageError
from clbench.options import RunOptions

_MOST_AT_ONCE = max(256, os.cpu_count() or 1)  # processes, or threads in one


class Placement(NamedTuple):
    slots: list[str]  # a device for each run that can be in training at once
    threads: int | None  # None leaves PyTorch's own number


def place(options: RunOptions) -> Placement:
    if options.launcher == "slurm":  # this machine says nothing about the nodes
        request = sbatch.request(options)
        return Placement(["cuda" if request.has_gpu else "cpu"], request.cpus)
    devices = [machine.choose_device(name.strip()) for name in options.device.split(",")]
    if len({device.partition(":")[0] for device in devices}) > 1:
        raise UsageError(f"--device {options.device} mixes the CPU and GPUs. Choose one kind.")
    if options.threads and options.threads > _MOST_AT_ONCE:
        raise UsageError(f"--threads {options.threads} is too many: the most is {_MOST_AT_ONCE}.")
    jobs = min(options.jobs or len(devices), _MOST_AT_ONCE)
    share = max(1, torch.get_num_threads() // jobs) if jobs > 1 else None
    slots = [devices[slot % len(devices)] for slot in range(jobs)]
    return Placement(slots, options.threads or share)
