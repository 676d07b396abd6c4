import math

import pytest
from scipy import stats

from clbench.reporting.significance import compare, holm, paired_t_test, summarise


def by_seed(*values):
    return dict(enumerate(values))


def test_the_deviation_is_the_sample_one_and_undefined_for_one_seed():
    assert summarise([70, 72, 74]) == (72, pytest.approx(2))
    assert summarise([70]) == (70, None)
    assert summarise([]) == (None, None)


def test_paired_t_test_by_hand():
    # Differences 1, 2, 3 have mean 2 and deviation 1, so t = 2√3. With two degrees of freedom,
    # p = 1 − t / √(2 + t²), and the tables give 4.3027 for a 95% interval.
    test = paired_t_test(by_seed(71, 82, 63), by_seed(70, 80, 60))
    assert (test.seeds, test.mean) == (3, 2)
    assert test.p == pytest.approx(1 - math.sqrt(12 / 14))
    margin = 4.3027 / math.sqrt(3)
    assert (test.low, test.high) == pytest.approx((2 - margin, 2 + margin), abs=1e-4)
    assert test.verdict == "cannot tell"


def test_paired_t_test_equals_scipys():
    ours, theirs = [71.2, 70.1, 73.9, 72.4, 69.8], [72.0, 71.9, 74.6, 73.9, 71.0]
    expected = stats.ttest_rel(ours, theirs)
    test = paired_t_test(by_seed(*ours), by_seed(*theirs))
    assert (test.p, test.low, test.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    assert test.verdict == "lower"


def test_runs_pair_by_seed_and_not_by_position():
    test = paired_t_test({7: 51, 1: 72, 2: 93, 9: 0}, {1: 70, 2: 90, 3: 100, 7: 50})
    assert (test.seeds, test.mean) == (3, 2)


def test_two_seeds_claim_nothing():
    test = paired_t_test(by_seed(90, 90.01), by_seed(10, 10))
    assert (test.p, test.low, test.verdict) == (None, None, "too few seeds")


def test_identical_runs_are_called_identical():
    test = paired_t_test(by_seed(0.1 + 0.2, 1, 2), by_seed(0.3, 1, 2))
    assert (test.mean, test.p, test.verdict) == (0, None, "identical")


def test_one_difference_on_every_seed_has_no_spread():
    test = paired_t_test(by_seed(71, 72, 73), by_seed(70, 71, 72))
    assert (test.low, test.high, test.p, test.verdict) == (1, 1, 0, "higher")


def test_holm_by_hand():
    # Sorted: 0.005 × 4, 0.01 × 3, 0.03 × 2, then 0.04 × 1, which may not fall below 0.06.
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


def test_only_comparisons_that_were_tested_count_in_the_correction():
    baseline = by_seed(70, 80, 60)
    tests = compare([by_seed(71, 82, 63), baseline, by_seed(1), by_seed(69, 78, 57)], baseline)
    doubled = pytest.approx(2 * (1 - math.sqrt(12 / 14)))
    assert [test.p for test in tests] == [doubled, None, None, doubled]
