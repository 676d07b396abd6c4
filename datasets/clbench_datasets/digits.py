"""scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI), which need no download."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clbench import Settings
from clbench.data.benchmark import Benchmark, Images, TaskData, TaskPlan


class Digits(Benchmark[Settings]):
    """scikit-learn's 8×8 digits: 5 tasks of 2 classes, with no download."""

    backbone = "mlp"
    task_count = 5
    shape = (1, 8, 8)

    def fingerprint(self) -> str:
        return "digits"

    def prepare(self, paths: Sequence[Path] = ()) -> None:
        pass

    def plan(self, seed: int) -> list[TaskPlan]:
        return [
            TaskPlan((c, c + 1), (str(c), str(c + 1)), (0.305,), (0.376,)) for c in range(0, 10, 2)
        ]

    def load(self, seed: int, task: int) -> TaskData:
        from sklearn.datasets import load_digits
        from sklearn.model_selection import train_test_split

        x, y = load_digits(return_X_y=True)
        x = np.rint(x * 255 / 16).astype(np.uint8).reshape(-1, 8, 8, 1)
        train, test = train_test_split(
            np.arange(len(y)), test_size=0.25, stratify=y, random_state=0
        )
        train, test = train[y[train] // 2 == task], test[y[test] // 2 == task]
        train, held = train_test_split(train, test_size=0.1, stratify=y[train], random_state=seed)
        return TaskData(*(Images(x[part], y[part] % 2) for part in (train, held, test)))
