"""Fused CPU kernels. Each has a plain twin in PyTorch, which small tensors and GPUs use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from clbench.core.monitor import off_the_clock

SMALLEST = 1 << 15  # below this many elements a kernel is not worth loading
_in_use = ContextVar("in_use", default=True)


def suits(tensor: Tensor) -> bool:
    is_known = tensor.dtype in (torch.float32, torch.bfloat16)
    return tensor.is_cpu and is_known and tensor.numel() >= SMALLEST and _in_use.get()


@contextmanager
def unused() -> Iterator[None]:
    """For a trial pass on the CPU, so that a run on a GPU compiles nothing."""
    before = _in_use.set(False)
    try:
        yield
    finally:
        _in_use.reset(before)


def array(tensor: Tensor) -> Any:
    """The same memory, if it is contiguous, as the kernels take it."""
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def load(name: str) -> ModuleType:
    """A module of kernels, compiled on first use and set to PyTorch's thread count."""
    numba = _started_numba()
    numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
    return _compiled(name)


@cache
def _started_numba() -> ModuleType:
    with off_the_clock():
        numba, threads = import_module("numba"), torch.get_num_threads()
        if sys.platform == "darwin":  # where a second OpenMP beside PyTorch's can crash
            numba.config.THREADING_LAYER = "workqueue"
        numba.get_num_threads()  # starts its pool, which resets the OpenMP count that they share
        torch.set_num_threads(threads)
    return numba


@cache
def _compiled(name: str) -> ModuleType:
    with off_the_clock():
        try:
            return import_module(f"{__name__}.{name}")
        except Exception:  # numba's cache is read-only, full or damaged. Any other error recurs
            with _temporary_cache():
                return import_module(f"{__name__}.{name}")


@contextmanager
def _temporary_cache() -> Iterator[None]:
    config = _started_numba().config
    usual = config.CACHE_DIR
    try:
        with TemporaryDirectory() as folder:
            config.CACHE_DIR = folder
            yield
    finally:
        config.CACHE_DIR = usual
