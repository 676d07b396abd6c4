"""Metrics of an accuracy matrix R, where R[i][j] is the accuracy on task j after task i.

A metric is None where it is undefined.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean

Rows = Sequence[Sequence[float | None]]


def acc(rows: Rows) -> float | None:
    """The mean accuracy after the last task."""
    return _mean(rows[-1])


def bwt_tc(rows: Rows, chosen: int) -> float | None:
    """The chosen task's gain, averaged over every later task (Wong et al., equation 13)."""
    return _mean(_gain(row[chosen], rows[chosen][chosen]) for row in rows[chosen + 1 :])


def final_gain(rows: Rows, chosen: int) -> float | None:
    """The chosen task's gain after the last task."""
    return _gain(rows[-1][chosen], rows[chosen][chosen]) if chosen < len(rows) - 1 else None


def bwt(rows: Rows) -> float | None:
    """The final gain, averaged over all tasks but the last."""
    return _mean(final_gain(rows, task) for task in range(len(rows) - 1))


def forgetting(rows: Rows) -> float | None:
    """The fall from a task's best accuracy to its last, averaged over all tasks but the last."""

    def fall(task: int) -> float | None:
        earlier = [value for row in rows[task:-1] if (value := row[task]) is not None]
        return _gain(max(earlier, default=None), rows[-1][task])

    return _mean(map(fall, range(len(rows) - 1)))


def _gain(after: float | None, before: float | None) -> float | None:
    return None if after is None or before is None else after - before


def _mean(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    known = [value for value in listed if value is not None]
    return fmean(known) if known and len(known) == len(listed) else None
