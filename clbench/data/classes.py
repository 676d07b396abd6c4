"""Benchmarks whose user chooses the order of one source's classes, and how tasks divide them."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field

from clbench.core.errors import UsageError, unknown
from clbench.core.names import folded
from clbench.core.settings import Settings, listed, option
from clbench.core.text import some
from clbench.data.canonical import Labels
from clbench.data.split import SplitBenchmark, SplitOptions

_ICARL_SEED = 1993
_RANGE = re.compile(r"([0-9]{1,6})-([0-9]{1,6})")
_ORDERS = ("sorted", "seed", str(_ICARL_SEED))


def _as_text(value: Any) -> Any:
    order = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if "," in order:
        return order
    if folded(order) not in _ORDERS:
        raise ValueError(f"{unknown('order', order, _ORDERS)} Or list every class")
    return order


def _as_texts(value: Any) -> Any:
    texts = [str(part) for part in listed(value) or ()]
    if len(texts) == 1 and not _RANGE.fullmatch(texts[0]):
        raise ValueError("name at least two classes, or a range of labels such as 0-19")
    return texts


def _as_list(value: Any) -> Any:
    return listed(value) if isinstance(value, str) else value


ClassOrder = Annotated[str, BeforeValidator(_as_text)]


class ClassOptions(SplitOptions):
    tasks: int | None = option(None, "How many tasks, in place of the benchmark's count.", ge=1)
    first_task: int | None = option(
        None, "Classes in the first task. The other tasks share the rest.", ge=2
    )
    task_sizes: Annotated[tuple[Annotated[int, Field(ge=2)], ...], BeforeValidator(_as_list)] = (
        option((), "The classes in each task, as 5,3,2.")
    )
    classes: Annotated[tuple[str, ...], BeforeValidator(_as_texts)] = option(
        (), "Use only these classes: names, labels or ranges of labels, as 0-19,42."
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
        return len(self._task_sizes())

    def task_classes(self, seed: int) -> list[Labels]:
        order = np.array(self.class_order(seed), np.int64)
        return np.split(order, np.cumsum(self._task_sizes())[:-1])

    def class_order(self, seed: int) -> Sequence[int]:
        count, choice = self.sources[0].class_count, folded(self.options.class_order)
        used = self._used_classes()
        if choice not in _ORDERS:
            order = self._labels("data.class_order", listed(choice))
            if odd := [c for c in sorted({*used, *order}) if order.count(c) != (c in used)]:
                names = self.sources[0].class_names or range(count)
                check = some(str(names[label]) for label in odd)
                raise UsageError(f"data.class_order must name each class once; check {check}.")
            return order
        if choice == "sorted":
            return sorted(used)
        by_1993 = np.random.RandomState(_ICARL_SEED).permutation(count)
        return [c for c in (self.shuffled(seed) if choice == "seed" else by_1993) if c in used]

    def shuffled(self, seed: int) -> Sequence[int]:
        return list(np.random.RandomState(seed).permutation(self.sources[0].class_count))

    def _usual_task_size(self, classes: int) -> Fraction:
        return Fraction(self.sources[0].class_count, self.usual_task_count)

    def _task_sizes(self) -> list[int]:
        """Bad options are refused here, before any image is read."""
        options, classes = self.options, len(self.class_order(0))
        if options.task_sizes:
            if options.first_task or options.tasks not in (None, len(options.task_sizes)):
                raise UsageError("data.task_sizes takes the place of data.tasks and first_task.")
            if sum(options.task_sizes) != classes:
                raise UsageError(
                    f"data.task_sizes add up to {sum(options.task_sizes)}, and there are {classes}"
                    " classes. To use fewer, name them in data.classes."
                )
            return [*options.task_sizes]
        first = [options.first_task] if options.first_task else []
        rest = classes - sum(first)
        if rest < 2:
            raise UsageError(f"data.first_task must leave two of the {classes} classes.")
        usual = min(math.ceil(rest / self._usual_task_size(classes)), rest // 2)
        others = options.tasks - len(first) if options.tasks else usual
        if others > rest // 2:
            raise UsageError(
                f"{self.sources[0].title} has {classes} classes and a task needs two, "
                f"so data.tasks can be at most {rest // 2 + len(first)}."
            )
        if not others:
            raise UsageError("data.tasks counts the first task too, so it must be at least 2.")
        return [*first, *(rest // others + (task < rest % others) for task in range(others))]

    def _used_classes(self) -> set[int]:
        if not self.options.classes:
            return set(range(self.sources[0].class_count))
        if len(used := set(self._labels("data.classes", self.options.classes))) < 2:
            raise UsageError("data.classes must name at least two classes.")
        return used

    def _labels(self, key: str, texts: Sequence[str]) -> list[int]:
        """Names that are numbers, as those of a user's folders may be, are read as names."""
        source = self.sources[0]
        known = {folded(name): label for label, name in enumerate(source.class_names)}
        given = []
        for text in map(folded, texts):
            ends = None if text in known else _RANGE.fullmatch(text)
            given += [*map(str, range(int(ends[1]), int(ends[2]) + 1))] if ends else [text]
        if not any(map(str.isdecimal, known)) and (not known or all(map(str.isdecimal, given))):
            known = {str(label): label for label in range(source.class_count)}
        for name in given:
            if name not in known:
                raise unknown(f"class in {key}", name, known)
        return [known[name] for name in given]
