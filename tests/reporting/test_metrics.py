import random

import pytest

from clbench.reporting import metrics
from reporting.made_up import result

WORKED = [[80], [85, 70], [78, 60, 90]]


def test_a_matrix_worked_by_hand():
    assert metrics.acc(WORKED) == 76
    assert [metrics.bwt_tc(WORKED, chosen) for chosen in range(3)] == [1.5, -10, None]
    assert [metrics.final_gain(WORKED, chosen) for chosen in range(3)] == [-2, -10, None]
    assert metrics.bwt(WORKED) == -6
    assert metrics.forgetting(WORKED) == 8.5


@pytest.mark.parametrize("rows", [[[80]], [[None], [None, None], [70, 80, 90]]])
def test_one_task_and_joint_training_have_no_transfer(rows):
    assert metrics.acc(rows) == 80
    assert metrics.bwt_tc(rows, 0) is metrics.final_gain(rows, 0) is None
    assert metrics.bwt(rows) is metrics.forgetting(rows) is None


@pytest.mark.parametrize("seed", range(10))
def test_forgetting_is_never_less_than_the_negative_transfer(seed):
    draw = random.Random(seed)
    rows = [[draw.uniform(0, 100) for _ in range(i + 1)] for i in range(draw.randint(2, 9))]
    assert metrics.forgetting(rows) >= -metrics.bwt(rows) - 1e-9

    unchanging = [rows[-1][: i + 1] for i in range(len(rows))]
    assert metrics.forgetting(unchanging) == metrics.bwt(unchanging) == 0
    assert metrics.bwt_tc(unchanging, 0) == 0


def test_pooled_accuracy_weighs_a_task_by_its_test_images():
    run = result(accuracy=WORKED, test_sizes=[500, 100, 100], scenario="class")
    measured = metrics.measure_run(run, 0, None)
    assert measured["pooled_acc"] == pytest.approx((390 + 60 + 90) / 7)
    assert measured["incremental_acc"] == pytest.approx((80 + (425 + 70) / 6 + 540 / 7) / 3)
    assert metrics.measure_run(result(), 0, None)["incremental_acc"] is None  # sizes unknown
