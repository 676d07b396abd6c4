"""A subset of the classes, and tasks of unequal sizes."""

import numpy as np
import pytest

from clbench import UsageError
from clbench_datasets.cifar100 import Cifar100
from clbench_datasets.digits import Digits


def tasks(kind=Digits, seed=0, **options):
    return [part.tolist() for part in kind(kind.Options(**options), None).task_classes(seed)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"task_sizes": "5,3,2"}, [[0, 1, 2, 3, 4], [5, 6, 7], [8, 9]]),
        ({"classes": "7,1,4,9"}, [[1, 4], [7, 9]]),
        ({"classes": "0-3,8", "task_sizes": [2, 3]}, [[0, 1], [2, 3, 8]]),
        ({"classes": [7, 1, 4, 9], "class_order": "9,1,7,4"}, [[9, 1], [7, 4]]),
        ({"classes": "2-7", "first_task": 4}, [[2, 3, 4, 5], [6, 7]]),
    ],
)
def test_tasks_as_worked_by_hand(options, expected):
    assert tasks(**options) == expected


@pytest.mark.parametrize("order", ["seed", "1993"])
def test_a_subset_keeps_the_order_and_the_size_of_the_tasks(order):
    whole = np.concatenate(tasks(Cifar100, 3, class_order=order))
    subset = tasks(Cifar100, 3, class_order=order, classes="0-29")
    assert subset == whole[whole < 30].reshape(3, 10).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task_sizes": "5,3"}, "add up to 8, and there are 10"),
        ({"task_sizes": "5,5", "tasks": 3}, "takes the place of"),
        ({"classes": "3,3"}, "at least two"),
        ({"classes": "8-11"}, "unknown class in data.classes '10'"),
        ({"classes": "1,2", "class_order": "1,2,3"}, "check 3"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        tasks(**options)
