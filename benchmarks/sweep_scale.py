"""The time of `clbench status` and `run --dry-run` over many stored runs.

    python benchmarks/sweep_scale.py 2500

The runs are copies of one real run of LEAF on digits, under other seeds.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import clbench
from clbench.storage.runs import RunFolder


def seconds(*arguments: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "clbench", *arguments]
    listing = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(listing.splitlines()[-1], end=" ")
    return time.perf_counter() - started


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 2500
    with tempfile.TemporaryDirectory() as out:
        (result,) = clbench.run(methods="leaf", seeds=1, out=out).results
        for seed in range(1, count):
            copy = result.model_copy(update={"seed": seed})
            RunFolder.of(Path(out), copy).finish(copy)
        print(f"status: {seconds('status', out):.1f} s")
        flags = "--methods", "leaf", "--seeds", str(count), "--out", out
        print(f"--dry-run: {seconds('run', *flags, '--dry-run'):.1f} s")
