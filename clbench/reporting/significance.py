"""Means, deviations and differences paired by seed."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

LEVEL = 0.05
MIN_SEEDS = 3
_ROUNDING = 1e-9  # percentages closer than this are one number, summed in two orders

BySeed = Mapping[int, float]


class Summary(NamedTuple):
    mean: float | None
    std: float | None  # the sample deviation, which one value does not have


def summarise(values: Collection[float]) -> Summary:
    if len(values) < 2:
        return Summary(next(iter(values), None), None)
    mean = fmean(values)
    return Summary(mean, math.dist(list(values), [mean] * len(values)) / math.sqrt(len(values) - 1))


@dataclass(frozen=True)
class Difference:
    """A mean difference over shared seeds. It has an interval and p only if it was tested."""

    seeds: int
    mean: float | None
    identical: bool = False
    low: float | None = None
    high: float | None = None
    p: float | None = None

    @property
    def significant(self) -> bool:
        return self.p is not None and self.p < LEVEL

    @property
    def verdict(self) -> str:
        if self.identical:
            return "identical"
        if self.p is None or self.mean is None:
            return "too few seeds"
        return ("higher" if self.mean > 0 else "lower") if self.significant else "cannot tell"


def paired_t_test(ours: BySeed, theirs: BySeed) -> Difference:
    """`scipy.stats.ttest_rel` and its interval, at a hundredth of the cost of calling it."""
    from scipy.special import stdtr, stdtrit

    gaps = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    n, (mean, std) = len(gaps), summarise(gaps)
    if gaps and max(map(abs, gaps)) < _ROUNDING:
        return Difference(n, 0.0, identical=True)
    if n < MIN_SEEDS or mean is None or std is None:
        return Difference(n, mean)
    error = std / math.sqrt(n)
    margin = float(stdtrit(n - 1, 1 - LEVEL / 2)) * error
    p = 2 * float(stdtr(n - 1, -abs(mean) / error)) if error else 0.0
    return Difference(n, mean, low=mean - margin, high=mean + margin, p=p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, in the order given."""
    corrected, floor = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = floor
    return corrected


def compare(others: Sequence[BySeed], baseline: BySeed) -> list[Difference]:
    """Each of `others` less `baseline`, with p corrected over all that could be tested."""
    tests = [paired_t_test(other, baseline) for other in others]
    corrected = iter(holm([test.p for test in tests if test.p is not None]))
    return [test if test.p is None else replace(test, p=next(corrected)) for test in tests]
