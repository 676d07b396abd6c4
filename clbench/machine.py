"""The device, the process and the random streams that a run uses."""

import ctypes
import logging
import os
import platform
import random
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from clbench.errors import UsageError

MB = 2**20
log = logging.getLogger("clbench")


def choose_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if not (named := re.fullmatch(r"cpu|cuda(?::(\d+))?", name)):
        raise UsageError(f"unknown device {name!r}. Choose from: cpu, cuda, cuda:N.")
    if name != "cpu" and int(named[1] or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(f"{name} is not available: PyTorch sees {count} GPUs. Try --device cpu.")
    return name


def warn_if_bf16_is_emulated() -> None:
    capabilities = torch.cpu.get_capabilities()
    if not any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")):
        log.warning("This processor only emulates bf16, which is much slower than fp32.")


def device_id(device: torch.device) -> str:
    """The same in every process that computes on this device, whatever number it has there."""
    if device.type == "cuda":
        return f"gpu-{torch.cuda.get_device_properties(device).uuid}"
    return f"cpu-{platform.node()}-{os.environ.get('SLURM_JOB_ID', '')}"  # a job has its own cores


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    capabilities = torch.cpu.get_capabilities()
    processor = capabilities.get("cpu_name") or platform.machine()
    threads = torch.get_num_threads()
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{processor}, {vectors}, {threads} thread{'s' * (threads > 1)}"


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("clbench", "torch", "numpy", "numba", "timm")}
    return {"python": platform.python_version(), **packages}


def peak_ram_mb() -> float:
    if sys.platform == "linux":  # its ru_maxrss is inherited from the parent
        status = Path("/proc/self/status").read_bytes()
        return int(status.split(b"VmHWM:")[1].split()[0]) / 1024
    elif sys.platform == "win32":  # noqa: RET505
        import psutil

        return float(psutil.Process().memory_info().peak_wset) / MB
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MB


def dedicate_process() -> None:
    """Settings that cannot be undone, for a process that does nothing but train."""
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which Intel's are slow at
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors in the heap: fresh pages cost a quarter of a step in page faults.
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 1024 * MB)


def seed_stream(seed: int, stream: str) -> None:
    """Seed every generator that a method might use, whatever was drawn before."""
    entropy = np.random.SeedSequence([seed, zlib.crc32(stream.encode())])
    derived = int(entropy.generate_state(1)[0])
    torch.manual_seed(derived)
    np.random.seed(derived)
    random.seed(derived)


@contextmanager
def reproducible(device: torch.device, threads: int | None = None) -> Iterator[None]:
    """Deterministic kernels on this many threads. The caller gets its own settings back."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads or torch.get_num_threads())
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            )
            was_deterministic = torch.are_deterministic_algorithms_enabled()
            stack.callback(torch.use_deterministic_algorithms, was_deterministic)
            torch.use_deterministic_algorithms(True)
        yield
