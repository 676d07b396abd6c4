"""Time what rules small runs: a small step, a command's start and a long sequence of tasks.

It needs no dataset. The contestants take turns on one thread, and each figure is a median.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr
from io import StringIO
from statistics import median
from unittest.mock import patch

import torch
from tabulate import tabulate
from torch import nn
from torch.nn import functional as F

import clbench
from clbench.data import from_tensors
from clbench.engine import machine, task_loop

BATCH, IMAGES = 10, 12_000  # a task of Split Fashion-MNIST has as many
SMALL_STEPS = {"epochs": 1, "batch_size": BATCH, "optimizer": "sgd", "lr": 0.03}
REPLAY = {"memory_size": 500, "replay_batch": BATCH}


def noise(tasks, images):
    """Tasks of two classes."""
    pixels = torch.randint(256, (images, 28, 28), dtype=torch.uint8)
    labels = torch.arange(images) % (2 * tasks)
    return from_tensors(pixels, labels, 255 - pixels[: 40 * tasks], labels[: 40 * tasks])


def trained(**options):
    with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()):
        report = clbench.run(**options, backbone="mlp", seeds=1, device="cpu", out=out)
    return report.results[0]


def bare_loop():
    widths = [(784, 100), (100, 100), (100, 2)]
    first, second, head = (nn.Linear(*pair, bias=False) for pair in widths)
    model = nn.Sequential(nn.Flatten(), first, nn.ReLU(), second, nn.ReLU(), head)
    x, y = torch.randn(IMAGES, 1, 28, 28), torch.arange(IMAGES) % 2
    optimizer = torch.optim.SGD(model.parameters(), SMALL_STEPS["lr"])
    started = time.perf_counter()
    for batch in torch.randperm(IMAGES).split(BATCH):
        optimizer.zero_grad()
        F.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return time.perf_counter() - started


def small_steps(rounds):
    dataset, shared = noise(2, 2 * IMAGES), SMALL_STEPS | {"data.validation": 0}
    runs = {
        "finetune": {"methods": "finetune", "set": shared},
        "finetune, class scenario": {"methods": "finetune", "set": shared, "scenario": "class"},
        "er, class scenario": {"methods": "er", "set": shared | REPLAY, "scenario": "class"},
        "derpp, class scenario": {"methods": "derpp", "set": shared | REPLAY, "scenario": "class"},
    }
    seconds = {name: [] for name in ("bare PyTorch loop", *runs)}
    for _ in range(rounds):
        seconds["bare PyTorch loop"].append(bare_loop())
        for name, options in runs.items():
            seconds[name].append(trained(dataset=dataset, **options).per_task[1].seconds)
    bare = seconds["bare PyTorch loop"]
    rows = [
        (name, 1000 * median(own) * BATCH / IMAGES, median(map(float.__truediv__, own, bare)))
        for name, own in seconds.items()
    ]
    return tabulate(rows, [f"A step of {BATCH} images on the MLP", "ms", "× bare"], floatfmt=".2f")


def process_seconds(*arguments):
    """Until its first line on standard error, and until its end."""
    started = time.perf_counter()
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *arguments], **pipes) as process:
        process.stderr.readline()
        first = time.perf_counter() - started
        rest = process.stderr.read()
    if process.returncode:
        sys.exit(rest.decode())
    return first, time.perf_counter() - started


def command(rounds):
    clbench.prepare("digits")
    seconds = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as out:
            flags = "--methods", "finetune", "--seeds", "1", "--device", "cpu", "--out", out
            first, whole = process_seconds("-m", "clbench", "run", *flags)
            training = clbench.report(out).results[0].train_seconds
        seconds.append((first, whole - training, process_seconds("-c", "import torch")[1]))
    names = "its first line", "the whole, less its training", "import torch, alone"
    rows = zip(names, map(median, zip(*seconds, strict=True)), strict=True)
    return tabulate(rows, ["A command with one run", "s"], floatfmt=".2f")


def seconds_a_task(tasks):
    """Of training, of filling the accuracy matrices, and of all else."""
    dataset, accuracies, testing = noise(tasks, 100 * tasks), task_loop.accuracies, []

    def timed(*arguments):
        started = time.perf_counter()
        found = accuracies(*arguments)
        testing.append(time.perf_counter() - started)
        return found

    started = time.perf_counter()
    with patch.object(task_loop, "accuracies", timed):
        run = trained(methods="wsn", dataset=dataset, set={"data.tasks": tasks, "epochs": 2})
    rest = time.perf_counter() - started - run.train_seconds - sum(testing)
    return [seconds / tasks for seconds in (run.train_seconds, sum(testing), rest)]


def long_sequence(rounds):
    seconds_a_task(2)  # loads the kernels
    columns = [
        [1000 * median(part) for part in zip(*map(seconds_a_task, [tasks] * rounds), strict=True)]
        for tasks in (10, 100)
    ]
    rows = zip(["training", "the accuracy matrices", "all else"], *columns, strict=True)
    return tabulate(rows, ["wsn, ms for each task", "of 10", "of 100"], floatfmt=".1f")


def main():
    parts = {part.__name__: part for part in (small_steps, command, long_sequence)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    machine.dedicate_process()
    torch.set_num_threads(1)
    print(machine.hardware(torch.device("cpu")), f"torch {torch.__version__}", sep=", ")
    for name in arguments.parts.split(","):
        print(f"\n{parts[name](arguments.rounds)}", flush=True)


if __name__ == "__main__":
    main()
