"""What benchmarks made of a user's own images share: their splits and their count of tasks."""

from fractions import Fraction
from typing import ClassVar

from clbench.data.canonical import Prepared
from clbench.data.classes import ClassOptionsT, ClassSplit
from clbench.data.layout import require_enough
from clbench.data.source import Source

_MOST_TASKS_UNASKED = 10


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


class OwnBenchmark(ClassSplit[ClassOptionsT]):
    name: ClassVar[str]

    def _usual_task_size(self, classes: int) -> Fraction:
        return Fraction(classes, min(classes // 2, _MOST_TASKS_UNASKED))
