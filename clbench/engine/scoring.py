"""Scoring a method on held-out images, telling it no more than its scenario allows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from clbench.api.method import Method
from clbench.api.task import Split
from clbench.core.errors import RunError
from clbench.kit.loop import evaluate


class Accuracies(NamedTuple):
    """In percent, for each task."""

    plain: list[float]
    masked: list[float]  # in the class scenario, with the classes of the other tasks shut out


def accuracies(method: Method, splits: Sequence[Split]) -> Accuracies:
    """`splits` has one for each learned task."""
    if not method.network.knows_task:
        return _without_ids(method, splits)
    scores = [evaluate(partial(logits_of, method), s, index) for index, s in enumerate(splits)]
    for index, score in enumerate(scores):
        if not math.isfinite(score.loss):
            raise RunError(f"`predict` gave logits that are not finite for task {index}.")
    return Accuracies([score.accuracy for score in scores], [])


def logits_of(method: Method, x: Tensor, task_id: int | None) -> Tensor:
    """What `predict` gives, without the units of classes that have not arrived."""
    outputs = method.network.outputs
    classes = outputs.seen if task_id is None else outputs.class_counts[task_id]
    logits, wanted = method.predict(x, task_id), (len(x), classes)
    found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if task_id is None and found == (len(x), outputs.width):
        return logits[:, :classes]
    if found != wanted:
        whose = "the tasks so far, which have" if task_id is None else f"task {task_id}, which has"
        raise RunError(
            f"`predict` gave {found} for {len(x)} images of {whose} {classes} classes."
            f" It must give a tensor of {wanted}."
        )
    return logits


@torch.no_grad()
def _without_ids(method: Method, splits: Sequence[Split]) -> Accuracies:
    """All tasks' images are shuffled together, so that no batch and no order tells their task."""
    everything = splits[0].joined(*splits[1:])
    order = torch.randperm(len(everything), generator=torch.Generator().manual_seed(0))
    order = order.to(everything.y.device)
    batches = order.split([len(y) for _, y in everything.evaluation_batches()])
    logits = torch.cat([logits_of(method, everything.x[rows], None) for rows in batches])
    if not logits.isfinite().all():
        raise RunError("`predict` gave logits that are not finite.")

    found, outputs = Accuracies([], []), method.network.outputs
    by_task = logits[order.argsort()].split([len(split) for split in splits])
    for index, (own, split) in enumerate(zip(by_task, splits, strict=True)):
        found.plain.append(_percent(own.argmax(1) == split.y))
        if outputs.scenario == "class":
            units = outputs.of(index)
            found.masked.append(_percent(own[:, units].argmax(1) + units.start == split.y))
    return found


def _percent(correct: Tensor) -> float:
    return 100 * int(correct.sum()) / len(correct)
