"""What each Slurm job asks for, from `--slurm KEY=VALUE` and the other options."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from clbench.core.errors import UsageError
from clbench.planning.request import RunOptions

DEFAULT_MINUTES = 240
_SET_BY_US = {"array", "job-name", "output", "error", "open-mode", "signal", "wrap", "wait"}
_SET_BY_US |= {"nodes", "ntasks", "ntasks-per-node", "requeue", "no-requeue", "clusters"}
_SET_BY_US |= {"parsable", "quiet", "test-only"}  # submitit reads the job's id from the answer
_NEVER_FROM_THE_SHELL = _SET_BY_US | {"time", "cpus-per", "gpus", "gres"}
_FINDS_THE_CLUSTER = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"}
_Flags = dict[str, str | bool]


class Request(NamedTuple):
    minutes: int
    cpus: int
    has_gpu: bool
    flags: _Flags  # the other sbatch options; True for one that takes no value


def request(options: RunOptions) -> Request:
    given = dict(_flag(key, value) for key, value in options.slurm.items())
    flags: _Flags = {name: value for name, value in given.items() if value is not False}
    minutes = _minutes(str(flags.pop("time", DEFAULT_MINUTES)))
    if options.device not in ("auto", "cpu", "cuda"):
        raise UsageError("Slurm chooses each job's GPU, so --device must be auto, cpu or cuda.")
    if set("%\\") & set(str(options.out.absolute())):
        raise UsageError(f"Slurm cannot write logs in {options.out}: its path has a % or a \\.")
    if options.device == "cuda" and not _gpus(flags):
        flags["gpus"] = "1"
    cpus = _take_cpus(flags, options.threads)
    return Request(minutes, cpus, options.device != "cpu" and _gpus(flags) > 0, flags)


@contextmanager
def overriding_variables_hidden(request: Request) -> Iterator[None]:
    """sbatch prefers its variables to a script's options, and passes an outer job's to ours."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if _overrides(name, request)}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _overrides(variable: str, request: Request) -> bool:
    program, _, rest = variable.partition("_")
    if program != "SBATCH":
        return program in ("SLURM", "SLURMD", "SRUN") and variable not in _FINDS_THE_CLUSTER
    option = rest.lower().replace("_", "-")
    if option.startswith("mem-per-"):  # the ways to ask for memory exclude each other
        return any(name == "mem" or name.startswith("mem-per-") for name in request.flags)
    if option in ("req-switch", "wait4switch"):
        return "switches" in request.flags
    return option.startswith((*_NEVER_FROM_THE_SHELL, *request.flags))  # as in SBATCH_TIMELIMIT


def _gpus(flags: _Flags) -> int:
    """The count in `gpus=a100:2`, `gres=gpu:2,tmp:1G` and the like. Slurm's default is one."""
    asked = [str(value) for name, value in flags.items() if name.startswith("gpus")]
    asked += re.findall(r"\bgpu\b[^,]*", str(flags.get("gres", "")))
    counts = (each.rpartition(":")[2] for each in asked)
    return max((int(count) if count.isdecimal() else 1 for count in counts), default=0)


def _take_cpus(flags: _Flags, threads: int | None) -> int:
    """Remove the option that counts cores. A job is one task, so either gives its cores."""
    name, shares = "cpus-per-task", 1
    if "cpus-per-gpu" in flags:
        if name in flags or not _gpus(flags):
            raise UsageError("--slurm cpus-per-gpu needs a GPU, and excludes cpus-per-task.")
        name, shares = "cpus-per-gpu", _gpus(flags)
    count = str(flags.pop(name, threads or 1))
    cpus = int(count) * shares if count.isdecimal() else 0
    if cpus < 1 or threads not in (None, cpus):
        raise UsageError(
            f"--slurm {name}={count} must be a count, and the job's cores equal any --threads."
        )
    return cpus


def _flag(key: str, value: Any) -> tuple[str, str | bool]:
    name, text = key.lower().lstrip("-").replace("_", "-"), str(value)
    if not (re.fullmatch(r"[a-z][a-z-]+", name) and text.isprintable()):
        raise UsageError(f"--slurm {key}={value!r} is not an sbatch option on one line.")
    if name in _SET_BY_US:
        raise UsageError(f"--slurm {name} is refused: clbench must decide it.")
    return name, {"true": True, "false": False}.get(text.lower(), text)


def _minutes(time: str) -> int:
    """Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time):
        parts = [int(part) for part in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
        if minutes := 24 * 60 * int(match[1] or 0) + math.ceil(seconds / 60):
            return minutes
    raise UsageError(f"--slurm time={time} is not a time limit, such as 90, 4:00:00 or 2-00.")
