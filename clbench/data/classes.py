"""Benchmarks whose user chooses the order of one source's classes, and how tasks divide them."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BeforeValidator

from clbench.core.errors import UsageError, unknown
from clbench.core.names import folded
from clbench.core.settings import Settings, listed, option
from clbench.core.text import some
from clbench.data.canonical import Labels
from clbench.data.split import SplitBenchmark, SplitOptions

_ICARL_SEED = 1993
_ORDERS = ("sorted", "seed", str(_ICARL_SEED))


def _as_text(value: Any) -> Any:
    order = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if "," in order:
        return order
    if folded(order) not in _ORDERS:
        raise ValueError(f"{unknown('order', order, _ORDERS)} Or list every class")
    return order


ClassOrder = Annotated[str, BeforeValidator(_as_text)]


class ClassOptions(SplitOptions):
    tasks: int | None = option(None, "How many tasks, in place of the benchmark's count.", ge=1)
    first_task: int | None = option(
        None, "Classes in the first task. The other tasks share the rest.", ge=2
    )
    class_order: ClassOrder = option(
        "sorted",
        "sorted, seed (shuffled by the run's seed), 1993 (iCaRL's order), or every class's name or"
        " label, comma-separated.",
    )


ClassOptionsT = TypeVar("ClassOptionsT", bound=ClassOptions)


class ClassSplit(SplitBenchmark[ClassOptionsT]):
    """A subclass sets `sources`, to one source, and `usual_task_count`."""

    Options: ClassVar[type[Settings]] = ClassOptions

    @property
    def usual_task_count(self) -> int:
        raise NotImplementedError

    @property
    def task_count(self) -> int:
        self.class_order(0)  # a bad order is refused now, before any image is read
        classes, first = self.sources[0].class_count, self.options.first_task or 0
        rest = classes - first
        if rest < 2:
            raise UsageError(f"data.first_task must leave two of the {classes} classes.")
        most = rest // 2 + bool(first)
        usual = min(math.ceil(rest * self.usual_task_count / classes) + bool(first), most)
        tasks = self.options.tasks or usual
        if tasks > most:
            raise UsageError(
                f"{self.sources[0].title} has {classes} classes and a task needs two, "
                f"so data.tasks can be at most {most}."
            )
        if first and tasks == 1:
            raise UsageError("data.tasks counts the first task too, so it must be at least 2.")
        return tasks

    def task_classes(self, seed: int) -> list[Labels]:
        if not (first := self.options.first_task):
            return super().task_classes(seed)
        order = np.array(self.class_order(seed), np.int64)
        return [order[:first], *np.array_split(order[first:], self.task_count - 1)]

    def class_order(self, seed: int) -> Sequence[int]:
        count, choice = self.sources[0].class_count, folded(self.options.class_order)
        if choice == "sorted":
            return range(count)
        if choice == "seed":
            return self.shuffled(seed)
        if choice == str(_ICARL_SEED):
            return list(np.random.RandomState(_ICARL_SEED).permutation(count))

        given = listed(choice)
        labels = {folded(name): label for label, name in enumerate(self.sources[0].class_names)}
        # Names that are numbers, as those of a user's folders may be, are read as names.
        if not any(map(str.isdecimal, labels)) and (not labels or all(map(str.isdecimal, given))):
            labels = {str(label): label for label in range(count)}
        for name in given:
            if name not in labels:
                raise unknown("data.class_order or class", name, [*labels, *_ORDERS])
        if odd := [name for name in labels if given.count(name) != 1]:
            raise UsageError(f"data.class_order must name each class once; check {some(odd)}.")
        return [labels[name] for name in given]

    def shuffled(self, seed: int) -> Sequence[int]:
        return list(np.random.RandomState(seed).permutation(self.sources[0].class_count))
