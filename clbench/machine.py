"""The device, the process and the random streams that a run uses."""

import ctypes
import logging
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import torch

from clbench import randomness
from clbench.errors import UsageError

MB = 2**20
# From PyTorch's list, less those for which it substitutes a deterministic form on a GPU.
_NOT_DETERMINISTIC = re.compile(
    "AdaptiveAvgPool[23]D|AdaptiveMaxPool2D|AvgPool3D|FractionalMaxPool|GridSampler|MaxUnpool"
    "|Upsample(?:Linear|Bicubic)|ReflectionPad[13]D"
)
log = logging.getLogger("clbench")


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


def require_deterministic_backward(output: torch.Tensor) -> None:
    """Refuse a graph that deterministic mode would refuse on a GPU. It can be the CPU's."""
    unseen, seen = [output.grad_fn], set()
    while unseen:
        if (node := unseen.pop()) is None or node in seen:
            continue
        seen.add(node)
        unseen += [parent for parent, _ in node.next_functions]
        if found := _NOT_DETERMINISTIC.match(node.name()):
            raise UsageError(
                f"PyTorch has no deterministic backward pass for its {found[0]} on a GPU. To train"
                " without repeating bit for bit, add --set backbone.deterministic=false."
            )


def gpu_memory_mb() -> tuple[float, float]:
    """The memory allocated now and at its peak, less cuBLAS's workspace, which is no method's."""
    allocated, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    torch._C._cuda_clearCublasWorkspaces()
    workspace = allocated - torch.cuda.memory_allocated()
    return (allocated - workspace) / MB, (peak - workspace) / MB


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


@contextmanager
def reproducible(
    device: torch.device, threads: int | None = None, *, deterministic: bool = True
) -> Iterator[None]:
    """Full float32 on this many threads, whatever the caller set. It gets its settings back."""
    backends: Any = torch.backends
    flags = [
        (backends.cuda.matmul, "fp32_precision", "ieee"),
        (backends.cudnn.conv, "fp32_precision", "ieee"),
        (backends.mkldnn.matmul, "fp32_precision", "ieee"),
        (backends.mkldnn.conv, "fp32_precision", "ieee"),
        (backends.cudnn, "benchmark", False),
        (backends.cudnn, "deterministic", deterministic),
    ]
    with ExitStack() as stack:
        for owner, name, value in flags:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads or torch.get_num_threads())
        stack.enter_context(randomness.forked([device] if device.type == "cuda" else []))
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.enter_context(torch.cuda.device(device))
            was_deterministic = torch.are_deterministic_algorithms_enabled()
            stack.callback(torch.use_deterministic_algorithms, was_deterministic)
            torch.use_deterministic_algorithms(deterministic)
        yield
