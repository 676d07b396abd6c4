"""The one epoch loop, for every method and device."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench.api.network import Network
from clbench.api.task import Batch, Split, Task
from clbench.api.training import Training
from clbench.core.errors import RunError
from clbench.core.text import labelled
from clbench.kit.optimizer import Optimizer
from clbench.kit.schedule import UNSCORED, Schedule, Score
from clbench.kit.training_log import Loss, TrainingLog

Forward = Callable[[Tensor, int], Tensor]


def fit(
    network: Network,
    task: Task | Sequence[Task],
    options: Training,
    *,
    parameters: Iterable[Tensor] | None = None,
    forward: Forward | None = None,
    loss: Callable[[Batch], Loss] | None = None,
    adjust: Callable[[], None] | None = None,
    after_step: Callable[[], None] | None = None,
    after_epoch: Callable[[], None] | None = None,
    label: str = "",
) -> Score:
    """Train on one task, or on several at once, and return the kept epoch's validation score.

    parameters: what is trained; by default the trunk and the task's head.
    forward: logits from `(x, task_id)`, for training and validation; by default the network.
    loss: the loss of a batch; by default the cross-entropy of `forward`. If it gives a dict of
        terms, their sum is the loss, and each is stored as a curve.
    adjust: edits the gradients before each step.
    after_step: runs after each step.
    after_epoch: runs between the epoch's last step and its validation.
    label: tells this call from others in the progress display and the stored curves.
    """
    tasks = [task] if isinstance(task, Task) else list(task)
    task_ids = [each.index for each in tasks]
    if len(tasks) > 1 and not network.knows_task:
        tasks = [_joined(tasks)]
    options = options.for_loop()
    steps_an_epoch = sum(len(each.train.batch_sizes(options.batch_size)) for each in tasks)
    if options.steps:  # the last epoch is cut short
        options = options.model_copy(update={"epochs": math.ceil(options.steps / steps_an_epoch)})
    steps_left = options.steps or options.epochs * steps_an_epoch
    logits = forward or network.forward
    batch_loss = loss or (lambda batch: F.cross_entropy(logits(batch.x, batch.task_id), batch.y))
    trained = list(trainable(network, task_ids, options) if parameters is None else parameters)
    optimizer = Optimizer(network, trained, options)
    schedule = Schedule(options)
    kept = trained + [s[network.row(t.index)] for s in network.statistics.buffers() for t in tasks]
    validates = all(len(each.validation) for each in tasks)
    best: list[Tensor] = []
    log = TrainingLog(label, options.epochs)

    while not schedule.finished:
        steps = min(steps_an_epoch, steps_left)
        steps_left -= steps
        log.begin_epoch(steps)
        with network.probing(dropout=True):
            for batch in islice(_epoch(tasks, options.batch_size), options.steps and steps):
                optimizer.clear_gradients()
                log.step(batch_loss(batch)).backward(inputs=trained)
                if adjust:
                    adjust()
                optimizer.step(schedule.lr)
                if after_step:
                    after_step()
        optimizer.clear_gradients()
        if after_epoch:
            after_epoch()
        for each in tasks:
            network.gather_statistics(logits, each.train, each.index)

        # The epoch's only reads from the device.
        by_task = [evaluate(logits, t.validation, t.index) for t in tasks if validates]
        score = Score(*map(fmean, zip(*by_task, strict=True))) if validates else UNSCORED
        weight_sum = torch.stack([p.detach().sum() for p in trained]).sum().item()
        if not math.isfinite(log.mean_loss() + weight_sum + sum(s.loss for s in by_task)):
            raise RunError(
                f"training diverged in {labelled(f'epoch {schedule.epoch + 1}', label)}: the loss"
                f" or a weight is not finite. Try a lower lr than {options.lr:g}."
            )
        log.end_epoch(score, schedule.lr)
        schedule.step(score)
        if schedule.kept_epoch == schedule.epoch:
            best = [] if schedule.finished else [tensor.detach().clone() for tensor in kept]

    for tensor, saved in zip(kept, best, strict=False):
        tensor.detach().copy_(saved)
    log.finish(schedule.kept_epoch)
    return log.scores[schedule.kept_epoch - 1]


@torch.no_grad()
def evaluate(forward: Forward, split: Split, task_id: int) -> Score:
    if not len(split):
        raise RunError("this method needs validation data. Give data.validation a share above 0.")
    batches = []
    for x, y in split.evaluation_batches():
        logits = forward(x.clone(), task_id)  # a copy, which `forward` may edit
        loss = F.cross_entropy(logits, y, reduction="sum")
        batches.append(torch.stack([loss, (logits.argmax(1) == y).sum()]))
    total_loss, correct = torch.stack(batches).sum(0).tolist()
    return Score(total_loss / len(split), 100 * correct / len(split))


def shared_parameters(network: Network, options: Training) -> dict[str, Tensor]:
    """What `fit` trains on every task, by name: the trunk, and the head if there is only one."""
    names: dict[Tensor, str] = {p: name for name, p in network.named_parameters()}
    shared = [*network.weights.values(), *network.other_parameters(norms=options.train_norm)]
    return {names[parameter]: parameter for parameter in shared}


def trainable(network: Network, task_ids: Iterable[int], options: Training) -> list[Tensor]:
    """The shared parameters, and the heads of these tasks."""
    return [*shared_parameters(network, options).values(), *_own_heads(network, task_ids)]


def unprotected(network: Network, task: Task, options: Training) -> list[Tensor]:
    """What a method that protects old tasks may train freely, beside the weights that it guards.

    That is the task's own head and, on the first task only, the trunk's other parameters.
    """
    others = network.other_parameters(norms=options.train_norm) if task.index == 0 else []
    return [*_own_heads(network, [task.index]), *others]


def _own_heads(network: Network, task_ids: Iterable[int]) -> list[Tensor]:
    return [] if network.outputs.has_one_head else [*map(network.head, task_ids)]


def _joined(tasks: Sequence[Task]) -> Task:
    """One task of all their examples, so that a batch mixes them."""
    *others, last = tasks
    train = last.train.joined(*(task.train for task in others))
    validation = last.validation.joined(*(task.validation for task in others))
    return replace(last, train=train, validation=validation)


def _epoch(tasks: Sequence[Task], size: int) -> Iterator[Batch]:
    """Every example once. A batch holds one task, as batch norm will see it in evaluation."""
    if len(tasks) == 1:
        yield from (Batch(x, y, tasks[0].index) for x, y in tasks[0].train.training_batches(size))
        return
    streams = {task.index: task.train.training_batches(size) for task in tasks}
    turns = [task.index for task in tasks for _ in task.train.batch_sizes(size)]
    for task_id in [turns[turn] for turn in torch.randperm(len(turns)).numpy()]:
        yield Batch(*next(streams[task_id]), task_id)
