"""Prints the seconds of one epoch of Avalanche's A-GEM on a second task, with its validation.

Run by `speed.py --avalanche PYTHON`, since avalanche-lib needs an environment of its own.
"""

import sys
import time

import plain
import torch
from avalanche.benchmarks.scenarios.deprecated.generators import tensors_benchmark
from avalanche.models import as_multitask
from avalanche.training import AGEM
from avalanche.training.plugins import EvaluationPlugin
from torch import nn

REMEMBERED, REPLAYED = 200, 256  # as clbench has them on CIFAR-100


def data(*counts):
    return [(torch.randn(count, 3, 32, 32), torch.arange(count) % 10) for count in counts]


images, device = int(sys.argv[1]), sys.argv[2]
streams = tensors_benchmark(data(256, images), data(64, images // 9), task_labels=[0, 1])
model = nn.Sequential(plain.alexnet())
model.add_module("classifier", nn.Linear(2048, 10))
model = as_multitask(model, "classifier")
strategy = AGEM(
    model=model,
    optimizer=torch.optim.SGD(model.parameters(), 0.05),
    criterion=nn.CrossEntropyLoss(),
    patterns_per_exp=REMEMBERED,
    sample_size=min(REMEMBERED, REPLAYED),
    train_mb_size=plain.BATCH,
    eval_mb_size=256,
    device=device,
    evaluator=EvaluationPlugin(),
)
strategy.train(streams.train_stream[0])
started = time.perf_counter()
strategy.train(streams.train_stream[1])
strategy.eval(streams.test_stream[1])
print(time.perf_counter() - started)
