"""Fused CPU kernels. Each has a plain twin in PyTorch, which small tensors and GPUs use."""

from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from clbench.monitor import off_the_clock

SMALLEST = 1 << 15  # below this many elements a kernel is not worth loading


def suits(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype != torch.float64 and tensor.numel() >= SMALLEST


def load(name: str) -> ModuleType:
    """A module of kernels, compiled on first use and set to PyTorch's thread count."""
    return _compiled(name, torch.get_num_threads())


@cache
def _compiled(name: str, threads: int) -> ModuleType:
    with off_the_clock():
        import numba

        module = import_module(f"{__name__}.{name}")
        most = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        numba.set_num_threads(min(threads, most))
        torch.set_num_threads(threads)  # starting numba's pool resets the OpenMP count they share
    return module
