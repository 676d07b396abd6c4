"""What we assume of numba: where it caches, and whose threads it uses."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import numba
import pytest
import torch

from clbench import kernels
from clbench.data import from_tensors
from clbench.engine import machine
from clbench.engine.task_loop import Run
from clbench.launchers.launch import _require_usable_network
from helpers import planned_jobs

SMALL_KERNEL = """
from numba import njit

@njit("i8(i8)", cache=True)
def double(x):
    return 2 * x
"""


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two cores")
def test_kernels_follow_every_change_of_the_thread_count():
    def threads_of_kernels(threads):
        with machine.reproducible(torch.device("cpu"), threads):
            kernels.load("selection")
            return numba.get_num_threads(), torch.get_num_threads()

    assert [threads_of_kernels(count) for count in (1, 2, 1)] == [(1, 1), (2, 2), (1, 1)]
    with ThreadPoolExecutor() as pool:  # numba keeps a count for each thread
        assert pool.submit(threads_of_kernels, 1).result() == (1, 1)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The folder of a module of kernels called `small`."""
    (tmp_path / "small.py").write_text(SMALL_KERNEL)
    monkeypatch.setattr(kernels, "__path__", [str(tmp_path)])
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield tmp_path
    forget_small()


def forget_small():
    sys.modules.pop("clbench.kernels.small", None)
    kernels._compiled.cache_clear()


def test_kernels_compile_with_nowhere_to_cache_them(installed, monkeypatch):
    blocked = installed / "__pycache__"
    blocked.touch()  # not even root can make a folder here
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked))
    assert kernels.load("small").double(21) == 42
    assert numba.config.CACHE_DIR == ""


def test_kernels_compile_in_spite_of_a_damaged_cache(installed):
    kernels.load("small")
    forget_small()
    (index,) = installed.rglob("*.nbi")
    index.write_bytes(b"")
    assert kernels.load("small").double(21) == 42


@pytest.mark.slow
def test_macos_gets_numbas_own_pool_and_pytorch_keeps_its_count():
    program = """
import types, numba, torch
from clbench import kernels
kernels.sys = types.SimpleNamespace(platform="darwin")
torch.set_num_threads(3)
kernels.load("selection")
print(numba.threading_layer(), torch.get_num_threads())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["workqueue", "3"]


@pytest.mark.parametrize("backbone", ["alexnet", "resnet18"])
def test_preparing_a_run_for_a_gpu_loads_no_kernel(backbone, tmp_path):
    images, labels = torch.rand(80, 3, 32, 32), torch.arange(80) % 4
    dataset = from_tensors(images[:60], labels[:60], images[60:], labels[60:])
    options = {"dataset": dataset, "backbone": backbone, "seeds": 1, "set": {"data.tasks": 2}}
    (job,) = planned_jobs(methods="wsn", device="cpu", out=tmp_path, **options)
    on_gpu = replace(job, spec=job.spec.model_copy(update={"device": "cuda"}))
    with patch.object(kernels, "load", wraps=kernels.load) as load:
        _require_usable_network(on_gpu)  # in the command's process
        Run(job)  # in the run's, where the network is built before it is moved
    load.assert_not_called()
