"""All that we need to know from a GPU, as one report. It needs no dataset.

With no GPU it rehearses on the CPU, where the CUDA tests are skipped and the epochs are short.
"""

import argparse
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

import clbench
from clbench.engine import machine
from clbench.planning.devices import choose_device

ROOT = Path(__file__).parents[1]
MOST_SECONDS = 420  # for one part, so that a hang still leaves a report


class Part(NamedTuple):
    title: str
    outcome: str
    seconds: float
    output: str


def part(title, *commands):
    """Run Python with each list of arguments, until one fails."""
    started, output, outcome = time.monotonic(), "", "passed"
    for arguments in commands:
        command = [sys.executable, *arguments]
        try:
            done = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=MOST_SECONDS)
        except subprocess.TimeoutExpired as late:
            outcome, shown = "FAILED, out of time", (late.stdout or b"") + (late.stderr or b"")
        else:
            outcome = "FAILED" if done.returncode else outcome
            shown = done.stdout + done.stderr if done.returncode else done.stdout
        output = shown.decode(errors="replace")
        if outcome != "passed":
            break
    print(f"{title}: {outcome}", file=sys.stderr)
    return Part(title, outcome, time.monotonic() - started, output)


def parts(device, out):
    command, on_device = ["-m", "clbench"], ["--device", device]
    side_by_side = [
        ("CUDA tests", ["-m", "pytest", "-q", "-m", "cuda", "--tb=short", "tests"]),
        *(
            (
                f"Repeating and resuming, {scenario} scenario",
                [*command, "check", "all", "--scenario", scenario, *on_device],
            )
            for scenario in ("task", "domain", "class")
        ),
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(lambda each: part(*each), side_by_side)

    runs = ["--methods", "all", "--seeds", "1", "--tasks", "2", "--set", "epochs=2", "--out", out]
    costs = "acc,train_seconds,first_gpu_mb,peak_gpu_mb,peak_ram_mb,state_mb"
    yield part(
        "Memory columns",
        [*command, "run", *runs, *on_device, "--data-dir", out],
        [*command, "report", out, "--metrics", costs],
    )
    short = ["--images", "128"] if device == "cpu" else []
    methods = ["--methods", "finetune,wsn,leaf,gpm,cuber,agem"]
    yield part("Speed", ["benchmarks/speed.py", "--rounds", "1", *methods, *short, *on_device])


def about(device):
    facts = {"device": machine.hardware(torch.device(device)), **machine.versions()}
    facts |= {"system": platform.platform(), "CUDA": torch.version.cuda}
    if device != "cpu":
        gpu = torch.cuda.get_device_properties(device)
        facts |= {"cuDNN": torch.backends.cudnn.version(), "capability": f"{gpu.major}.{gpu.minor}"}
        facts["memory"] = f"{gpu.total_memory / 2**30:.0f} GiB"
    facts["methods"] = len(clbench.available("methods"))
    return "\n".join(f"- {name}: {value}" for name, value in facts.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    arguments = parser.parse_args()
    device = choose_device(arguments.device)

    with tempfile.TemporaryDirectory() as out:
        done = list(parts(device, out))
    title = "A rehearsal on the CPU" if device == "cpu" else "clbench on a GPU"
    summary = "\n".join(f"- {p.title}: {p.outcome}, in {p.seconds:.0f} s" for p in done)
    details = [f"## {p.title}\n\n```text\n{p.output.strip()}\n```" for p in done]
    report = "\n\n".join([f"# {title}", about(device), summary, *details]) + "\n"
    # The report is for a public bug, so it names no user's folder.
    for folder, name in (
        (sysconfig.get_path("purelib"), "LIBRARIES"),
        (ROOT, "."),
        (Path.home(), "~"),
    ):
        report = report.replace(f"{folder}{os.sep}", f"{name}{os.sep}")
    arguments.output.write_text(report, encoding="utf-8")
    print(f"{summary}\n\nWrote {arguments.output}.")
    sys.exit(any(p.outcome != "passed" for p in done))


if __name__ == "__main__":
    main()
