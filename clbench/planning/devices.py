"""The devices and threads that a command's runs get."""

import os
import re
from functools import cache
from typing import NamedTuple

import torch

from clbench.core.errors import UsageError, log
from clbench.planning import sbatch
from clbench.planning.request import RunOptions

_MOST_AT_ONCE = max(256, os.cpu_count() or 1)  # processes, or threads in one


class Placement(NamedTuple):
    slots: list[str]  # a device for each run that can be in training at once
    threads: int | None  # None leaves PyTorch's own number


def place(options: RunOptions) -> Placement:
    if options.launcher == "slurm":  # this machine says nothing about the nodes
        request = sbatch.request(options)
        return Placement(["cuda" if request.has_gpu else "cpu"], request.cpus)
    devices = [choose_device(name.strip()) for name in options.device.split(",")]
    if len({device.partition(":")[0] for device in devices}) > 1:
        raise UsageError(f"--device {options.device} mixes the CPU and GPUs. Choose one kind.")
    if options.threads and options.threads > _MOST_AT_ONCE:
        raise UsageError(f"--threads {options.threads} is too many: the most is {_MOST_AT_ONCE}.")
    jobs = min(options.jobs or len(devices), _MOST_AT_ONCE)
    share = max(1, torch.get_num_threads() // jobs) if jobs > 1 else None
    slots = [devices[slot % len(devices)] for slot in range(jobs)]
    return Placement(slots, options.threads or share)


def choose_device(name: str) -> str:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu" and torch.cuda.device_count():
            _say_once(f"Training on the CPU. {_old_driver()}")
    if not (named := re.fullmatch(r"cpu|cuda(?::(\d+))?", name)):
        raise UsageError(f"unknown device {name!r}. Choose from: cpu, cuda, cuda:N.")
    if name != "cpu" and int(named[1] or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(f"{name} is not available: PyTorch sees {count} GPUs. Try --device cpu.")
    if name != "cpu":
        _require_kernels(name)
    return name


def _require_kernels(gpu: str) -> None:
    if not torch.cuda.is_available():
        raise UsageError(f"{gpu} is not available. {_old_driver()}")
    built_for = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(gpu)
    if 10 * major + minor < min(built_for, default=0):
        raise UsageError(
            f"this PyTorch has no kernels for the {torch.cuda.get_device_name(gpu)}."
            " Install its CUDA 12.6 wheel (cu126), or use --device cpu."
        )


def _old_driver() -> str:
    return (
        f"There is a GPU, but its driver cannot start CUDA {torch.version.cuda}, which this PyTorch"
        " needs. Update the driver, or install PyTorch's CUDA 12.6 wheel (cu126)."
    )


@cache
def _say_once(warning: str) -> None:
    log.warning("%s", warning)
