"""The one epoch loop, for every method and device."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench.api.network import Network
from clbench.api.task import Batch, Split, Task
from clbench.api.training import Training
from clbench.core import monitor
from clbench.core.errors import RunError
from clbench.core.text import labelled

Forward = Callable[[Tensor, int], Tensor]


class Score(NamedTuple):
    loss: float
    accuracy: float  # percent


def fit(
    network: Network,
    task: Task | Sequence[Task],
    options: Training,
    *,
    parameters: Iterable[Tensor] | None = None,
    forward: Forward | None = None,
    loss: Callable[[Batch], Tensor] | None = None,
    adjust: Callable[[], None] | None = None,
    after_epoch: Callable[[], None] | None = None,
    label: str = "",
) -> Score:
    """Train on one task, or on several at once, and return the kept epoch's validation score.

    parameters: what is trained; by default the trunk and the task's head.
    forward: logits from `(x, task_id)`, for training and validation; by default the network.
    loss: the loss of a batch; by default the cross-entropy of `forward`.
    adjust: edits the gradients before each step.
    after_epoch: runs between the epoch's last step and its validation.
    label: tells this call from others in the progress display and the stored curves.
    """
    tasks = [task] if isinstance(task, Task) else list(task)
    logits = forward or network.forward
    batch_loss = loss or (lambda batch: F.cross_entropy(logits(batch.x, batch.task_id), batch.y))
    trained = list(_everything(network, tasks, options) if parameters is None else parameters)
    optimizer = _optimizer(trained, options)
    schedule = Schedule(options)
    kept = trained + [rows[t.index] for rows in network.statistics.buffers() for t in tasks]
    best: list[Tensor] = []
    losses: list[float] = []
    scores: list[Score] = []

    while not schedule.finished:
        started = monitor.current().now()
        optimizer.param_groups[0]["lr"] = schedule.lr
        step_losses = []
        with network.probing(dropout=True):
            for batch in _epoch(tasks, options.batch_size):
                optimizer.zero_grad()
                value = batch_loss(batch)
                value.backward(inputs=trained)
                if adjust:
                    adjust()
                optimizer.step()
                step_losses.append(value.detach())
        optimizer.zero_grad()
        if after_epoch:
            after_epoch()
        for each in tasks:
            network.gather_statistics(logits, each.train, each.index)

        # The epoch's only reads from the device.
        losses.append(torch.stack(step_losses).mean().item())
        by_task = [evaluate(logits, t.validation, t.index) for t in tasks]
        scores.append(Score(*map(fmean, zip(*by_task, strict=True))))
        weight_sum = torch.stack([p.detach().sum() for p in trained]).sum().item()
        if not math.isfinite(losses[-1] + scores[-1].loss + weight_sum):
            raise RunError(
                f"training diverged in {labelled(f'epoch {len(losses)}', label)}: the loss or"
                f" a weight is not finite. Try a lower lr than {options.lr:g}."
            )
        monitor.emit(
            "epoch",
            label=label,
            epoch=len(losses),
            epochs=options.epochs,
            lr=schedule.lr,
            loss=losses[-1],
            validation_loss=scores[-1].loss,
            validation_accuracy=scores[-1].accuracy,
            seconds=monitor.current().now() - started,
        )
        schedule.step(scores[-1])
        if schedule.kept_epoch == len(scores):
            best = [] if schedule.finished else [tensor.detach().clone() for tensor in kept]

    for tensor, saved in zip(kept, best, strict=False):
        tensor.detach().copy_(saved)
    monitor.emit(
        "curve",
        label=label,
        kept_epoch=schedule.kept_epoch,
        loss=[round(value, 4) for value in losses],
        validation_loss=[round(score.loss, 4) for score in scores],
        validation_accuracy=[round(score.accuracy, 2) for score in scores],
    )
    return scores[schedule.kept_epoch - 1]


@torch.no_grad()
def evaluate(forward: Forward, split: Split, task_id: int) -> Score:
    batches = []
    for x, y in split.evaluation_batches():
        logits = forward(x.clone(), task_id)  # a copy, which `forward` may edit
        loss = F.cross_entropy(logits, y, reduction="sum")
        batches.append(torch.stack([loss, (logits.argmax(1) == y).sum()]))
    total_loss, correct = torch.stack(batches).sum(0).tolist()
    return Score(total_loss / len(split), 100 * correct / len(split))


def unprotected(network: Network, task: Task, options: Training) -> list[Tensor]:
    """What a method that protects old tasks may train freely, beside the weights that it guards.

    That is the task's head and, on the first task only, the trunk's other parameters.
    """
    others = network.other_parameters(norms=options.train_norm) if task.index == 0 else []
    return [network.head(task.index), *others]


class Schedule:
    """The learning rate of each epoch, the epoch to keep, and when to stop."""

    def __init__(self, options: Training) -> None:
        self.options = options
        self.lr = options.lr
        self.epoch = self.kept_epoch = self.waited = 0
        self.best = Score(loss=math.inf, accuracy=-math.inf)
        self.finished = False

    def step(self, score: Score) -> None:
        options = self.options
        self.epoch += 1
        self.waited += 1
        if self._is_best(score):
            self.best, self.waited = score, 0
        if self.waited == 0 or options.keep == "last":
            self.kept_epoch = self.epoch

        if options.schedule == "cosine":
            self.lr = options.lr * (1 + math.cos(math.pi * self.epoch / options.epochs)) / 2
        elif options.schedule == "plateau" and self.waited == options.patience:
            floor = options.min_lr if options.train_at_min_lr and self.lr > options.min_lr else 0
            self.lr, self.waited = max(self.lr / options.lr_divisor, floor), 0
            self.finished = self.lr < options.min_lr
        self.finished |= self.epoch == options.epochs

    def _is_best(self, score: Score) -> bool:
        is_tie = score.accuracy == self.best.accuracy
        if self.options.monitor == "loss" or (is_tie and self.options.tie_break == "loss"):
            return score.loss < self.best.loss
        return score.accuracy > self.best.accuracy


def _everything(network: Network, tasks: Sequence[Task], options: Training) -> list[Tensor]:
    heads = [network.head(task.index) for task in tasks]
    return [*network.weights.values(), *network.other_parameters(norms=options.train_norm), *heads]


def _optimizer(parameters: list[Tensor], options: Training) -> torch.optim.Optimizer:
    if options.optimizer == "sgd":
        return torch.optim.SGD(parameters, options.lr, weight_decay=options.weight_decay)
    return torch.optim.Adam(parameters, options.lr, weight_decay=options.weight_decay, fused=True)


def _epoch(tasks: Sequence[Task], size: int) -> Iterator[Batch]:
    """Every example once. A batch holds one task, as batch norm will see it in evaluation."""
    if len(tasks) == 1:
        yield from (Batch(x, y, tasks[0].index) for x, y in tasks[0].train.training_batches(size))
        return
    streams = {task.index: task.train.training_batches(size) for task in tasks}
    turns = [task.index for task in tasks for _ in task.train.batch_sizes(size)]
    for task_id in [turns[turn] for turn in torch.randperm(len(turns)).numpy()]:
        yield Batch(*next(streams[task_id]), task_id)
