"""Runs of two tasks on a few easy images, which a test advances one task at a time."""

import numpy as np
import torch

import clbench
from clbench.data import from_tensors
from clbench.engine.task_loop import Run
from clbench.planning import registry
from helpers import METHODS, planned_jobs

SIDE = 20  # AlexNet takes no less
RANDOM_TIMM = {"backbone.pretrained": False, "backbone.image_size": 32}


def built_in(kind):
    return [listing.name for listing in clbench.available(kind) if listing.origin == "clbench"]


FORGET_FREE = [name for name in METHODS if registry.method(name).cls.traits.forget_free]


def patterns(each, seed):
    """Four classes, each a fixed pattern of blocks under a little noise."""
    blocks = np.random.default_rng(0).choice([48, 208], (4, 4, 4, 3))
    clean = blocks.repeat(SIDE // 4, 1).repeat(SIDE // 4, 2)
    labels = np.arange(4).repeat(each)
    noise = np.random.default_rng(seed).integers(-32, 32, (len(labels), SIDE, SIDE, 3))
    return (clean[labels] + noise).astype(np.uint8), labels


EASY = from_tensors(*patterns(10, 1), *patterns(32, 2), name="easy")


def started(method, backbone, settings=(), dataset=EASY, seed=0, **options):
    (job,) = planned_jobs(
        prepare=True,
        methods=method,
        dataset=dataset,
        backbone=backbone,
        seed_list=[seed],
        device="cpu",
        set={"epochs": 2, "batch_size": 6, **dict(settings)},
        **options,
    )
    return Run(job)


def finished(*arguments, **options):
    run = started(*arguments, **options)
    while not run.finished:
        run.advance()
    return run


def logits(run, task, batch=64):
    """On the task's 64 test images."""
    images = torch.tensor(run.benchmark.load(run.spec.seed, task).test.pixels).permute(0, 3, 1, 2)
    return torch.cat([run.model.predict(x, task) for x in images.split(batch)])


def assert_keeps_old_logits(run):
    run.advance()
    before = logits(run, 0)
    run.advance()
    assert before.std(0).min() > 0
    assert torch.equal(logits(run, 0), before)
