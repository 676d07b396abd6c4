"""What each Slurm job asks for, from `--slurm KEY=VALUE` and the other options."""

import math
import re
from typing import Any, NamedTuple

from clbench.errors import UsageError
from clbench.options import RunOptions

DEFAULT_MINUTES = 240
_SET_BY_US = {"array", "job-name", "output", "error", "open-mode", "signal", "wrap", "wait"}
_SET_BY_US |= {"nodes", "ntasks", "ntasks-per-node", "requeue", "no-requeue", "clusters"}


class Request(NamedTuple):
    minutes: int
    cpus: int
    has_gpu: bool
    flags: dict[str, str | bool]  # the other sbatch options; True for one that takes no value


def request(options: RunOptions) -> Request:
    flags = dict(_flag(key, value) for key, value in options.slurm.items())
    minutes = _minutes(str(flags.pop("time", DEFAULT_MINUTES)))
    cpus = str(flags.pop("cpus-per-task", options.threads or 1))
    if not cpus.isdecimal() or int(cpus) < 1 or options.threads not in (None, int(cpus)):
        raise UsageError(f"--slurm cpus-per-task={cpus} must be a count, and equal any --threads.")
    if options.device not in ("auto", "cpu", "cuda"):
        raise UsageError("Slurm chooses each job's GPU, so --device must be auto, cpu or cuda.")
    if set("%\\") & set(str(options.out.absolute())):
        raise UsageError(f"Slurm cannot write logs in {options.out}: its path has a % or a \\.")
    asks_for_gpu = any(
        (key.startswith("gpus") or (key == "gres" and "gpu" in str(value)))
        and str(value).rpartition(":")[2] != "0"
        for key, value in flags.items()
    )
    if options.device == "cuda" and not asks_for_gpu:
        flags["gpus"] = "1"
    has_gpu = options.device == "cuda" or (options.device == "auto" and asks_for_gpu)
    return Request(minutes, int(cpus), has_gpu, {k: v for k, v in flags.items() if v is not False})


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
