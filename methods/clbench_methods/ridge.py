"""The classifier of RanPAC and ACIL: ridge regression from h = ReLU(zW) to one-hot labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from clbench_methods.on_features import one_hot

PROJECTIONS = "The width of the random ReLU layer. With 0, the features are used as they are."
RIDGE = "λ: the penalty on the classifier's squared weights."

ROWS_AT_ONCE = 2048  # of H, which for a large task would take gigabytes
STRIP = 512  # the rows of a symmetric matrix that are stored together
# Of G's trace. Rounding can outweigh a smaller λ, and G + λI then has no Cholesky factor.
LEAST_RIDGE = 1e-12


class Ridge:
    """The fit to all rows so far, in whatever order they came. It keeps all it knows in `state`.

    The weights are (G + λI)⁻¹Q, with G = HᵀH and Q = HᵀY. While the rows are few, the equal
    Hᵀ(HHᵀ + λI)⁻¹Y is far cheaper, so the rows are kept until there are enough to replace by G.
    """

    def __init__(self, state: dict[str, Any], projection: Tensor | None, units: int) -> None:
        self.state, self.projection, self.units = state, projection, units

    def hidden(self, z: Tensor) -> Tensor:
        """H, in float64."""
        return (z if self.projection is None else (z @ self.projection).relu_()).double()

    def add(self, z: Tensor, y: Tensor) -> None:
        state = self.state
        if "rows" in state:
            z, y = torch.cat([state.pop("rows"), z]), torch.cat([state.pop("labels"), y])
        if "gram" not in state:
            width = (z if self.projection is None else self.projection).shape[1]
            if len(z) <= width / 2:  # about where the two forms take equally long
                state["rows"], state["labels"] = z, y
                return
            state["gram"] = zero_triangle(width, z.device)
            state["class_sums"] = z.new_zeros(width, self.units, dtype=torch.float64)
        for rows, labels in zip(z.split(ROWS_AT_ONCE), y.split(ROWS_AT_ONCE), strict=True):
            h = self.hidden(rows)
            add_products(state["gram"], h)
            state["class_sums"].addmm_(h.T, one_hot(labels, self.units))

    def weights(self, ridges: Sequence[float]) -> list[Tensor]:
        """For each λ, a column for each unit."""
        state = self.state
        if "gram" in state:
            return [*solutions(state["gram"], state["class_sums"], ridges)]
        h = self.hidden(state["rows"])
        kernel = zero_triangle(len(h), h.device)
        add_products(kernel, h.T)
        return [h.T @ a for a in solutions(kernel, one_hot(state["labels"], self.units), ridges)]


def zero_triangle(size: int, device: torch.device) -> list[Tensor]:
    """A symmetric matrix as strips of rows, each from the diagonal on: half the memory and work."""
    widths = range(size, 0, -STRIP)
    return [torch.zeros(min(STRIP, w), w, dtype=torch.float64, device=device) for w in widths]


def add_products(triangle: list[Tensor], a: Tensor) -> None:
    """Add AᵀA."""
    for strip in triangle:
        columns = a[:, -strip.shape[1] :]
        strip.addmm_(columns[:, : len(strip)].T, columns)


def solutions(triangle: list[Tensor], targets: Tensor, ridges: Sequence[float]) -> Iterator[Tensor]:
    """(A + λI)⁻¹·targets for each λ."""
    least = LEAST_RIDGE * sum(float(strip.diagonal().sum()) for strip in triangle)
    size, solved = len(targets), {}
    # Both triangular solves and the factorisation work in this one matrix, as it can take 800 MB.
    upper = targets.new_zeros(size, size)
    lower = upper.T
    for ridge in (max(ridge, least) for ridge in ridges):
        if ridge not in solved:
            for strip in triangle:
                start = size - strip.shape[1]
                upper[start : start + len(strip), start:] = strip
            upper.diagonal().add_(ridge)
            torch.linalg.cholesky(lower, out=lower)
            halfway = torch.linalg.solve_triangular(lower, targets, upper=False)
            solved[ridge] = torch.linalg.solve_triangular(upper, halfway, upper=True)
        yield solved[ridge]
