"""A paper's cell, with the runs that stand for it."""

from dataclasses import dataclass

from clbench.core.identity import Chosen, RunSpec
from clbench.core.text import labelled
from clbench.reporting.metrics import Metric
from clbench.reporting.naming import Naming
from clbench.reporting.significance import Summary
from clbench.reporting.tables import Row

LARGEST = "the largest"  # in place of a method, on the line that sets our costs beside the paper's
NOTHING = Summary(None, None)
LEAST_MARGIN, MOST_MARGIN = 0.1, 1.5  # points
CLOSE_MEANS = (
    "within the larger of two published deviations and half the published figure, where that half"
    f" is kept between {LEAST_MARGIN} and {MOST_MARGIN} points"
)


def tolerance(mean: float, std: float | None) -> float:
    """How far a close score may lie from a published one.

    A transfer can be smaller than the usual margin, and none at all is not close to it.
    """
    return max(2 * (std or 0), min(MOST_MARGIN, abs(mean) / 2), LEAST_MARGIN)


@dataclass(frozen=True)
class Target:
    experiment: str
    method: str
    variant: str
    metric: Metric
    chosen_task: Chosen
    specs: list[RunSpec]
    published: Summary
    rivals: int  # the methods of its cell, whose largest cost the paper gives. 0 for a user's own
    departures: list[str]  # why it cannot be compared with the paper
    note: str
    row: Row | None = None  # once its runs are found
    largest: float | None = None  # of our rivals' figures

    @property
    def label(self) -> str:
        return labelled(self.method, self.variant)

    def name(self, naming: Naming) -> str:
        return naming.row(self.method, self.variant)

    @property
    def seeds(self) -> int | None:
        return len(self.row.values(self.metric)) or None if self.row else None

    @property
    def ours(self) -> Summary:
        return self.row.summary(self.metric) if self.row else NOTHING

    @property
    def relative(self) -> float | None:
        mean = self.ours.mean
        return mean / self.largest if mean is not None and self.largest else None

    @property
    def difference(self) -> float | None:
        if self.departures or self.ours.mean is None or self.published.mean is None:
            return None
        return self.ours.mean - self.published.mean

    @property
    def is_close(self) -> bool | None:
        if self.difference is None or self.published.mean is None or self.metric.unit != "%":
            return None
        return abs(self.difference) <= tolerance(self.published.mean, self.published.std)
