"""How the CPU time of `clbench report` grows with the number of stored runs.

    python benchmarks/report_scale.py 2500 25000

Runs are synthetic, with 20 tasks and a curve of 10 epochs for each, in rows of five seeds.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
from itertools import islice, product
from pathlib import Path

from clbench.core.results import Curve, RunResult, TaskCost, Traits
from clbench.storage.runs import RunFolder

TASKS, EPOCHS = 20, 10


def write_runs(out: Path, count: int) -> None:
    losses = [random.random() for _ in range(EPOCHS)]
    curve = dict.fromkeys(("loss", "validation_loss", "validation_accuracy"), losses)
    shared = {
        "protocol": "paper",
        "backbone": "alexnet",
        "tasks": TASKS,
        "fingerprint": "0" * 16,
        "per_task": [TaskCost(seconds=9.5, state_mb=30.5, gpu_mb=200.5)] * TASKS,
        "curves": [Curve(task=t, label="", kept_epoch=0, **curve) for t in range(TASKS)],
        "traits": Traits(),
        "train_seconds": 190.0,
        "state_mb": 30.5,
        "threads": 1,
        "versions": {},
    }
    for width, method, dataset, seed in islice(
        product(range(count), *map(range, (10, 5, 5))), count
    ):
        matrix = [[random.randrange(600, 900) / 10 for _ in range(t + 1)] for t in range(TASKS)]
        run = RunResult(
            method=f"method{method}",
            dataset=f"dataset{dataset}",
            seed=seed,
            overrides={"width": width},
            settings={"width": width},
            accuracy=matrix,
            validation_accuracy=matrix,
            **shared,
        )
        path = RunFolder.of(out, run).result
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(run.model_dump()))


def cpu_seconds(*arguments: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "clbench", "report", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["2500"]):
        with tempfile.TemporaryDirectory() as out:
            write_runs(Path(out), count)
            for flags in ("--format table", "--format html --no-figures --baseline method0"):
                print(
                    f"{count} runs, {flags}: {cpu_seconds(out, *flags.split()):.1f} s", flush=True
                )
