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
WHOLE_EPOCH = 4500  # images, on CIFAR-100
IMAGES = {"alexnet": WHOLE_EPOCH, "resnet18": 576}
FIRST_TASK_IMAGES = 320  # enough to warm up, and to leave a mask, basis or memory behind
REPLAYED = 200  # by agem in each step
SETTINGS = {"epochs": 1, "agem.memory_size": 2 * REPLAYED, "ada_qpacknet.candidates": 1}
SETTINGS["cuber.degenerate_each"] = "step"  # as in most epochs, which come after regime 3 has ended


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


def time_baseline(backbone, images, device):
    def data(count):
        return torch.randn(count, 3, 32, 32, device=device), torch.arange(count).to(device) % 10

    model = plain_network(backbone).to(device)
    plain.epoch_seconds(model, data(FIRST_TASK_IMAGES), data(64))
    seconds = plain.epoch_seconds(model, data(images), data(images // 9))
    return Timing(seconds, memory=peak_memory(device))


def time_method(name, backbone, images, device, precision, norm="batch"):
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
            set=own | {"data.tasks": 2, "backbone.norm": norm},
        )
        run = Run(*in_order(plan(setups(options), prepare=False).values()))

        def task(index, count):
            loaded = run.load(index)
            train = loaded.train.subset(torch.arange(count) % len(loaded.train))
            validation = loaded.validation.subset(torch.arange(count // 9) % len(loaded.validation))
            return replace(loaded, train=train, validation=validation)

        run.method.learn(task(0, FIRST_TASK_IMAGES))
        second, reports = task(1, images), []
        with monitoring(Monitor(reports.append)) as monitor:
            started = monitor.now()
            run.method.learn(second)
            whole = monitor.now() - started
    epochs = [report["seconds"] for report in reports if report["kind"] == "epoch"]
    return Timing(epochs[-1], whole - sum(epochs), peak_memory(device))


def time_avalanche(python, images, device):
    command = [
        python,
        Path(__file__).with_name("avalanche_peer.py"),
        str(images),
        device,
    ]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return Timing(float(output.split()[-1]))


def time_floor(backbone, images, device):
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
    return Timing(per_batch * images / plain.BATCH / (2 * 2048**3 / min(seconds)))


def contestants(backbone, images, arguments):
    device, methods = arguments.device, arguments.methods.split(",")
    work = backbone, images, device
    entries = {
        "plain PyTorch": (time_baseline, *work),
        "floor": (time_floor, *work),
    }
    entries |= {method: (time_method, method, *work, "fp32") for method in methods}
    if device != "cpu" or machine.has_native_bf16():
        in_bf16 = [method for method in methods if method in arguments.bf16.split(",")]
        entries |= {f"{m}, bf16": (time_method, m, *work, "bf16") for m in in_bf16}
    if arguments.avalanche and backbone == "alexnet":
        entries["Avalanche's A-GEM"] = (time_avalanche, arguments.avalanche, images, device)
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


def in_turns(entries, rounds):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["clbench.launchers.preload"])
    timings = {name: [] for name in entries}
    for number in range(1, rounds + 1):
        for name, call in entries.items():
            with ProcessPoolExecutor(1, context) as process:
                timings[name].append(process.submit(*call).result())
            print(f"round {number}, {name}: {timings[name][-1].epoch:.2f} s", file=sys.stderr)
    return timings


def ratio(timings, name, base):
    return median(a.epoch / b.epoch for a, b in zip(timings[name], timings[base], strict=True))


def running_statistics(backbone, arguments):
    """They are gathered from equally many images in any epoch, so this takes a whole one."""
    work = "wsn", backbone, arguments.images or WHOLE_EPOCH, arguments.device, "fp32"
    entries = {f"wsn, norm={norm}": (time_method, *work, norm) for norm in ("per_task", "batch")}
    return ratio(in_turns(entries, arguments.rounds), *entries)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", default=METHODS)
    parser.add_argument("--backbones", default=",".join(IMAGES))
    parser.add_argument("--bf16", default="wsn", help="the methods to time in bf16 too")
    parser.add_argument("--device", default=choose_device("auto"))
    parser.add_argument("--images", type=int, help="in an epoch, on every backbone")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--avalanche", metavar="PYTHON", help="a Python that has avalanche-lib")
    arguments = parser.parse_args()

    print(machine.hardware(torch.device(arguments.device)), f"torch {torch.__version__}", sep=", ")
    for backbone in arguments.backbones.split(","):
        images = arguments.images or IMAGES[backbone]
        timings = in_turns(contestants(backbone, images, arguments), arguments.rounds)
        print(f"\n{backbone}: {images} images in batches of {plain.BATCH}\n")
        print(table(timings), end="\n\n", flush=True)
        if {"agem", "finetune"} <= timings.keys():
            each = ratio(timings, "agem", "finetune") / (1 + REPLAYED / plain.BATCH)
            print(f"agem, for each image trained or replayed: {each:.2f} × finetune's time")
        for name in [name for name in timings if f"{name}, bf16" in timings]:
            print(f"{name} in bf16: {ratio(timings, name, f'{name}, bf16'):.2f} × as fast")
        if "wsn" in timings:
            slower = running_statistics(backbone, arguments)
            print(f"wsn with running statistics: {slower:.2f} × the time with batch statistics")


if __name__ == "__main__":
    main()
