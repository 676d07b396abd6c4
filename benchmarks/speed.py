"""Time each method's epoch on a second task, against a plain PyTorch loop. It needs no dataset.

The contestants take turns, each in a new process, and the table gives medians over the rounds.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import plain
import torch
from tabulate import tabulate
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from clbench.core.monitor import Monitor, monitoring
from clbench.data import from_tensors
from clbench.engine import machine
from clbench.engine.task_loop import Run
from clbench.planning.devices import choose_device
from clbench.planning.jobs import in_order, plan
from clbench.planning.request import RunOptions
from clbench.planning.setups import setups

METHODS = "finetune,wsn,leaf,supsup,ada_qpacknet,spg,gpm,trgp,cuber,agem"
IMAGES = {"alexnet": 4500, "resnet18": 576}  # CIFAR-100's epoch, and an eighth of it
FIRST_TASK_IMAGES = 320  # enough to warm up, and to leave a mask, basis or memory behind
SETTINGS = {"epochs": 1, "agem.memory_size": 400, "ada_qpacknet.candidates": 1}


class Timing(NamedTuple):
    epoch: float
    between: float | None = None
    memory: float | None = None


def photographs(count):
    """Noise with a photograph's spectrum, so that bases have about the ranks they have on one."""
    frequencies = torch.fft.fftfreq(32, 1 / 32)
    amplitude = (1 + frequencies[:, None] ** 2 + frequencies**2) ** -0.75
    labels = torch.arange(count) % 20
    noise = torch.randn(count, 1, 32, 32) + 0.5 * torch.randn(count, 3, 32, 32)
    images = torch.fft.ifft2(
        torch.fft.fft2(noise + torch.randn(20, 3, 32, 32)[labels] / 2) * amplitude
    )
    return (0.5 + images.real / images.real.std() / 4).clamp(0, 1), labels


def peak_memory(device):
    on_gpu = device.startswith("cuda")
    return torch.cuda.max_memory_allocated(device) / 2**20 if on_gpu else machine.peak_ram_mb()


def plain_network(backbone):
    trunk, width = (plain.alexnet(), 2048) if backbone == "alexnet" else (plain.resnet18(), 640)
    return nn.Sequential(trunk, nn.Linear(width, 10, bias=False))


def time_baseline(backbone, device):
    def data(count):
        return torch.randn(count, 3, 32, 32, device=device), torch.arange(count).to(device) % 10

    model, images = plain_network(backbone).to(device), IMAGES[backbone]
    plain.epoch_seconds(model, data(FIRST_TASK_IMAGES), data(64))
    seconds = plain.epoch_seconds(model, data(images), data(images // 9))
    return Timing(seconds, memory=peak_memory(device))


def time_method(name, backbone, device, precision):
    machine.dedicate_process()
    torch.manual_seed(0)
    dataset = from_tensors(*photographs(1000), *photographs(20))
    own = {key: value for key, value in SETTINGS.items() if key.rpartition(".")[0] in ("", name)}
    with tempfile.TemporaryDirectory() as out, machine.reproducible(torch.device(device)):
        options = RunOptions.load(
            methods=name,
            dataset=dataset,
            backbone=backbone,
            seeds=1,
            protocol="fast",
            device=device,
            precision=precision,
            out=out,
            set=own | {"data.tasks": 2},
        )
        run = Run(*in_order(plan(setups(options), prepare=False).values()))

        def task(index, images):
            loaded = run.load(index)
            train = loaded.train.subset(torch.arange(images) % len(loaded.train))
            validation = loaded.validation.subset(
                torch.arange(images // 9) % len(loaded.validation)
            )
            return replace(loaded, train=train, validation=validation)

        run.method.learn(task(0, FIRST_TASK_IMAGES))
        second, reports = task(1, IMAGES[backbone]), []
        with monitoring(Monitor(reports.append)) as monitor:
            started = monitor.now()
            run.method.learn(second)
            whole = monitor.now() - started
    epochs = [report["seconds"] for report in reports if report["kind"] == "epoch"]
    return Timing(epochs[-1], whole - sum(epochs), peak_memory(device))


def time_avalanche(python, device):
    command = [
        python,
        Path(__file__).with_name("avalanche_peer.py"),
        str(IMAGES["alexnet"]),
        device,
    ]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return Timing(float(output.split()[-1]))


def time_floor(backbone, device):
    """The epoch's arithmetic, at the rate of one large matrix product."""
    model, x = plain_network(backbone), torch.randn(plain.BATCH, 3, 32, 32)
    with FlopCounterMode(display=False) as forward:
        loss = F.cross_entropy(model(x), torch.zeros(plain.BATCH, dtype=torch.int64))
    with FlopCounterMode(display=False) as backward:
        loss.backward()
    # The validation pass is a forward pass over a ninth as many images.
    per_batch = forward.get_total_flops() * 10 / 9 + backward.get_total_flops()

    matrix, seconds = torch.randn(2048, 2048, device=device), []
    for _ in range(6):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return Timing(per_batch * IMAGES[backbone] / plain.BATCH / (2 * 2048**3 / min(seconds)))


def contestants(backbone, arguments):
    device, methods = arguments.device, arguments.methods.split(",")
    entries = {
        "plain PyTorch": (time_baseline, backbone, device),
        "floor": (time_floor, backbone, device),
    }
    for precision in arguments.precision.split(","):
        suffix = "" if precision == "fp32" else f", {precision}"
        entries |= {m + suffix: (time_method, m, backbone, device, precision) for m in methods}
    if arguments.avalanche and backbone == "alexnet":
        entries["Avalanche's A-GEM"] = (time_avalanche, arguments.avalanche, device)
    return entries


def table(timings):
    def middle(values):
        return None if None in values else median(values)

    rows = []
    for name, rounds in timings.items():
        epoch, between, memory = map(middle, zip(*rounds, strict=True))
        ratios = [a.epoch / b.epoch for a, b in zip(rounds, timings["plain PyTorch"], strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        rows.append((name, epoch, median(ratios), spread, between, memory))
    headers = ["", "epoch, s", "× plain", "range", "between tasks, s", "peak MiB"]
    return tabulate(rows, headers, floatfmt=("", ".2f", ".2f", "", ".2f", ".0f"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", default=METHODS)
    parser.add_argument("--backbones", default=",".join(IMAGES))
    parser.add_argument("--precision", default="fp32", help="fp32, bf16 or fp32,bf16")
    parser.add_argument("--device", default=choose_device("auto"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--avalanche", metavar="PYTHON", help="a Python that has avalanche-lib")
    arguments = parser.parse_args()

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["clbench.runner"])
    print(machine.hardware(torch.device(arguments.device)), f"torch {torch.__version__}", sep=", ")
    for backbone in arguments.backbones.split(","):
        entries = contestants(backbone, arguments)
        timings = {name: [] for name in entries}
        for number in range(1, arguments.rounds + 1):
            for name, call in entries.items():
                with ProcessPoolExecutor(1, context) as process:
                    timings[name].append(process.submit(*call).result())
                print(f"round {number}, {name}: {timings[name][-1].epoch:.2f} s", file=sys.stderr)
        print(f"\n{backbone}: {IMAGES[backbone]} images in batches of {plain.BATCH}\n")
        print(table(timings), flush=True)
        if {"agem", "finetune"} <= timings.keys():
            agem, finetune = (median(t.epoch for t in timings[m]) for m in ("agem", "finetune"))
            images = 1 + SETTINGS["agem.memory_size"] / 2 / plain.BATCH
            ratio = agem / images / finetune
            print(f"\nagem, for each image trained or replayed: {ratio:.2f} × finetune")


if __name__ == "__main__":
    main()
