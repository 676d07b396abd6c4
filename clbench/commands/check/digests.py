"""A run at one moment as a digest of each named value, so that a difference has a name."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import torch
from torch import Tensor

from clbench.engine.model import learned
from clbench.engine.task_loop import Run

Digests = dict[str, str]


def of_state(run: Run) -> Digests:
    saved = learned(run.model)
    return dict([*_leaves(saved["state"], "state"), *_leaves(saved["network"], "network")])


def of_logits(run: Run, task_id: int) -> Digests:
    """On validation images, which are the same whatever the test data."""
    logits = run.model.predict(images_of(run, task_id), told(run, task_id))
    return dict(_leaves(logits, logits_name(task_id)))


def images_of(run: Run, task_id: int) -> Tensor:
    pixels = run.benchmark.load(run.spec.seed, task_id).validation.pixels
    return torch.tensor(pixels).permute(0, 3, 1, 2)


def told(run: Run, task_id: int) -> int | None:
    return task_id if run.spec.scenario == "task" else None


def logits_name(task_id: int) -> str:
    return f"the logits of task {task_id}"


def of_everything(run: Run) -> Digests:
    digests = of_state(run)
    for task_id in range(run.learned):
        digests |= of_logits(run, task_id)
    return digests


def difference(first: Digests, second: Digests) -> str | None:
    """The name of the first value that is not in both, bit for bit."""
    return next((name for name in first | second if first.get(name) != second.get(name)), None)


def _leaves(node: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict | list | tuple):
        for key, branch in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(branch, f"{name}[{key!r}]")
    elif isinstance(node, Tensor):
        flat = torch.empty(node.numel(), dtype=node.dtype).copy_(node.detach().flatten())
        content = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
        yield name, f"{node.shape} {sha256(content).hexdigest()}"
    elif isinstance(node, str | int | float):  # any other kind fails when it is saved
        yield name, str(node)
