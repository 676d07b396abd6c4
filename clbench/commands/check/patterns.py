"""The contract's benchmark: each class is one fixed pattern under a little noise."""

import numpy as np

from clbench.core.settings import Settings, option
from clbench.data.benchmark import Benchmark, Images, TaskData, TaskPlan

CLASSES = 3
_UNEQUAL_CLASSES = (3, 2, 5, 4)
_TRAIN, _HELD_OUT = 64, 30
_SIDE = 8


class PatternOptions(Settings):
    unequal: bool = option(False, "Unequal class counts.")
    lone_image: bool = option(False, "One image past the last batch.")
    other_tests: bool = option(False, "Other test images, with wrong labels.")


class Patterns(Benchmark[PatternOptions]):
    """Four tasks that any method can learn."""

    Options = PatternOptions
    task_count = len(_UNEQUAL_CLASSES)
    shape = (3, _SIDE, _SIDE)

    def fingerprint(self) -> str:
        return "patterns"

    def plan(self, seed: int) -> list[TaskPlan]:
        counts = _UNEQUAL_CLASSES if self.options.unequal else [CLASSES] * self.task_count
        classes = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
        return [
            TaskPlan(tuple(ids.tolist()), tuple(map(str, ids)), (0.5,) * 3, (0.25,) * 3)
            for ids in classes
        ]

    def load(self, seed: int, task: int) -> TaskData:
        count, random = len(self.plan(seed)[task].classes), np.random.RandomState(task)
        patterns = random.choice([64, 192], (count, _SIDE, _SIDE, 3))

        def images(size: int) -> Images:
            labels = np.arange(size, dtype=np.int64) % count
            noise = random.randint(-32, 32, (size, _SIDE, _SIDE, 3))
            return Images((patterns[labels] + noise).astype(np.uint8), labels)

        train = images(_TRAIN + self.options.lone_image)
        data = TaskData(train, images(_HELD_OUT), images(_HELD_OUT))
        if self.options.other_tests:
            pixels, labels = images(_HELD_OUT)
            return data._replace(test=Images(pixels, (labels + 1) % count))
        return data
