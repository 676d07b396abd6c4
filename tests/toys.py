"""Small networks and tasks, for testing methods without the runner."""

from collections import OrderedDict
from contextlib import contextmanager

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from clbench import Network, Split, Task, Trunk
from clbench.core.monitor import Monitor, monitoring

SHAPE = (2, 6, 6)
CLASSES = 3


def convolutional(dropout=0.0):
    return nn.Sequential(
        OrderedDict(
            conv=nn.Conv2d(2, 6, 3, padding=1, bias=False),
            norm=nn.BatchNorm2d(6),
            relu=nn.ReLU(),
            strided=nn.Conv2d(6, 4, 2, stride=2),
            flatten=nn.Flatten(),
            fc=nn.Linear(36, 24, bias=False),
            after=nn.Sequential(nn.ReLU(), nn.Dropout(dropout)),
        )
    )


def dense():
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(72, 40, bias=False),
        nn.Tanh(),
        nn.Linear(40, 24, bias=False),
        nn.Tanh(),
    )


def network(trunk=convolutional, classes=(CLASSES,) * 4, **options):
    means, stds = [[0.5, 0.5]] * len(classes), [[0.25, 0.25]] * len(classes)
    return Network(lambda: Trunk(trunk()), SHAPE, classes, means, stds, **options)


def task(index, size=48, classes=CLASSES, device="cpu", scenario="task"):
    """Noisy copies of one random picture for each class."""
    generator = torch.Generator().manual_seed(100 + index)
    pictures = torch.randint(40, 216, (classes, *SHAPE), generator=generator)

    def split(count):
        y = torch.arange(count) % classes
        noise = torch.randint(-40, 40, (count, *SHAPE), generator=generator)
        labels = y + (CLASSES * index if scenario == "class" else 0)
        return Split((pictures[y] + noise).to(device, torch.uint8), labels.to(device))

    first = CLASSES * index
    return Task(index, tuple(range(first, first + classes)), split(size), split(12))


def in_scenario(scenario, trunk=dense, **options):
    return lambda: network(trunk, scenario=scenario, per_task_norm=True, **options)


def build(method, net=None, chosen_task=0, double=False, **options):
    torch.manual_seed(0)
    net = net() if net else network()
    options = method.Options(**{"epochs": 2, "batch_size": 16, **options})
    return method(options, net.double() if double else net, chosen_task)


def learn(method, *tasks):
    """Learn tasks, given by index or whole, each from its own seed. Returns the events."""
    with reports() as seen:
        for each in tasks:
            outputs = method.network.outputs
            each = task(each, scenario=outputs.scenario) if isinstance(each, int) else each
            outputs.tasks_seen = each.index + 1
            torch.manual_seed(each.index)
            method.learn(each)
    return [report["event"] for report in seen if report["kind"] == "event"]


@contextmanager
def reports():
    seen = []
    with monitoring(Monitor(seen.append)):
        yield seen


def one_step(method, each):
    """Learn a task in one step of plain SGD at a rate of 1. Returns what each parameter lost."""
    before = parameters(method)
    options = {"optimizer": "sgd", "lr": 1.0, "epochs": 1, "batch_size": 1000, "train_norm": True}
    method.options = method.options.model_copy(update=options)
    learn(method, each)
    return {name: before[name] - after for name, after in parameters(method).items()}


def gradients(loss, net):
    names, values = zip(*net.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, values, materialize_grads=True), strict=True))


def of_kind(events, kind):
    return [event for event in events if event["kind"] == kind]


@torch.no_grad()
def logits(method, task_id):
    return method.predict(task(task_id).validation.x, task_id)


def parameters(method):
    return {name: p.detach().clone() for name, p in method.network.named_parameters()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


class Operations(TorchDispatchMode):
    """Lists the tensor operations that run inside it."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if name in ("index", "index_put_") and any(
            i.dtype == torch.bool for i in filter(torch.is_tensor, args[1])
        ):
            name = "index with a mask"
        self.names.append(name)
        return operation(*args, **kwargs or {})
