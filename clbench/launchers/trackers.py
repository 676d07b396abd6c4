"""Passing a run's events on to TensorBoard, and to the user's callback."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from clbench.core.errors import describe, log
from clbench.core.identity import RunSpec
from clbench.core.results import Event
from clbench.engine.task_loop import Listener

Callback = Callable[[RunSpec, Event], None]
ENDINGS = ("finished", "failed", "skipped")  # the last event of a run is one of these


def guarded(callback: Callback) -> Callback:
    """A tracker that is down must not stop the training."""
    seen: set[type] = set()

    def call(spec: RunSpec, event: Event) -> None:
        try:
            callback(spec, event)
        except Exception as error:
            if type(error) not in seen:
                log.warning("The callback failed, and training goes on: %s", describe(error))
            seen.add(type(error))

    return call


@contextmanager
def tensorboard_log(folder: Path, listen: Listener) -> Iterator[Listener]:
    """Yields `listen`, which now also logs what it hears."""
    from torch.utils.tensorboard import SummaryWriter

    epochs = Counter[str]()  # a task can call `fit` several times under one label

    def write(event: Event) -> None:
        listen(event)
        if event["kind"] == "epoch":
            chart = f"task{event['task']}/{event['label']}".rstrip("/")
            epochs[chart] += 1
            values = {n: event[n] for n in ("loss", "validation_loss", "validation_accuracy", "lr")}
            values |= {f"terms/{name}": value for name, value in event["terms"].items()}
            for name, value in values.items():
                if value is not None:
                    writer.add_scalar(f"{chart}/{name}", value, epochs[chart])
        elif event["kind"] == "task":
            for name in ("accuracy", "validation_accuracy"):
                if None in event[name]:  # there is no validation data
                    continue
                writer.add_scalar(f"{name}/mean", fmean(event[name]), event["task"])
                for index, value in enumerate(event[name]):
                    writer.add_scalar(f"{name}/task{index}", value, event["task"])
            writer.flush()

    with SummaryWriter(str(folder), flush_secs=10) as writer:
        yield write
