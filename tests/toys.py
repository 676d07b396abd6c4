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


def task(index, size=48, classes=CLASSES, device="cpu"):
    """Noisy copies of one random picture for each class."""
    generator = torch.Generator().manual_seed(100 + index)
    pictures = torch.randint(40, 216, (classes, *SHAPE), generator=generator)

    def split(count):
        y = torch.arange(count) % classes
        noise = torch.randint(-40, 40, (count, *SHAPE), generator=generator)
        return Split((pictures[y] + noise).to(device, torch.uint8), y.to(device))

    first = CLASSES * index
    return Task(index, tuple(range(first, first + classes)), split(size), split(12))


def build(method, net=None, chosen_task=0, double=False, **options):
    torch.manual_seed(0)
    net = net() if net else network()
    options = method.Options(**{"epochs": 2, "batch_size": 16, **options})
    return method(options, net.double() if double else net, chosen_task)


def learn(method, *tasks):
    """Learn tasks, given by index or whole, each from its own seed. Returns the events."""
    with reports() as seen:
        for each in tasks:
            each = task(each) if isinstance(each, int) else each
            torch.manual_seed(each.index)
            method.learn(each)
    return [report["event"] for report in seen if report["kind"] == "event"]


@contextmanager
def reports():
    seen = []
    with monitoring(Monitor(seen.append)):
        yield seen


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
