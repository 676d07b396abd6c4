"""The device and the process that a run uses: their settings, their names and their memory."""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import torch

from clbench.core import randomness
from clbench.core.errors import UsageError, log
from clbench.core.text import counted

MB = 2**20
# From PyTorch's list, less those for which it substitutes a deterministic form on a GPU.
_NOT_DETERMINISTIC = re.compile(
    "AdaptiveAvgPool[23]D|AdaptiveMaxPool2D|AvgPool3D|FractionalMaxPool|GridSampler|MaxUnpool"
    "|Upsample(?:Linear|Bicubic)|ReflectionPad[13]D"
)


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


def has_native_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def warn_if_bf16_is_emulated() -> None:
    if not has_native_bf16():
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
    return f"{processor}, {vectors}, {counted(threads, 'thread')}"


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
