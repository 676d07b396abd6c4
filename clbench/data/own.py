"""What benchmarks made of a user's own images share: their splits, tasks and class order."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BeforeValidator

from clbench.core.errors import UsageError, unknown
from clbench.core.names import folded
from clbench.core.settings import Settings, option
from clbench.core.text import some
from clbench.data.canonical import Prepared
from clbench.data.layout import require_enough
from clbench.data.source import Source
from clbench.data.split import SplitBenchmark

_MOST_TASKS_UNASKED = 10


def _joined(value: Any) -> Any:
    order = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    if isinstance(order, str) and "," not in order and folded(order) not in ("sorted", "seed"):
        raise ValueError(f"{unknown('order', order, ['sorted', 'seed'])} Or list every class")
    return order


class OwnOptions(Settings):
    tasks: int | None = option(
        None, "How many tasks. Unset: one for every two classes, and at most 10.", ge=1
    )
    class_order: Annotated[str, BeforeValidator(_joined)] = option(
        "sorted", "sorted, seed (shuffled by the run's seed), or every class, comma-separated."
    )


class OwnSource(Source):
    test_share = 1 / 5
    drop_repeats = True

    def check(self, data: Prepared) -> None:
        for subject, part, least in (
            (f"without repeats and test images, the training split of {self.title}", data.train, 2),
            (f"the test split of {self.title}", data.test, 1),
        ):
            counts = dict(zip(data.class_names, data.counts(part).tolist(), strict=True))
            require_enough(subject, counts, least)


OwnOptionsT = TypeVar("OwnOptionsT", bound=OwnOptions)


class OwnBenchmark(SplitBenchmark[OwnOptionsT]):
    name: ClassVar[str]

    @property
    def task_count(self) -> int:
        self.class_order(0)  # a bad order is refused now, before any image is read
        classes = self.sources[0].class_count
        tasks = self.options.tasks or min(classes // 2, _MOST_TASKS_UNASKED)
        if tasks > classes // 2:
            raise UsageError(
                f"{self.name} has {classes} classes and a task needs two, "
                f"so data.tasks can be at most {classes // 2}."
            )
        return tasks

    def class_order(self, seed: int) -> Sequence[int]:
        names = self.sources[0].class_names
        choice = folded(self.options.class_order)
        if choice == "sorted":
            return range(len(names))
        if choice == "seed":
            return list(np.random.RandomState(seed).permutation(len(names)))
        labels = {folded(name): label for label, name in enumerate(names)}
        listed = [name.strip() for name in choice.split(",") if name.strip()]
        for name in listed:
            if name not in labels:
                raise unknown("data.class_order or class", name, [*labels, "sorted", "seed"])
        if odd := [name for name in labels if listed.count(name) != 1]:
            raise UsageError(f"data.class_order must name each class once; check {some(odd)}.")
        return [labels[name] for name in listed]
