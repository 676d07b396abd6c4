"""SLDA: linear discriminant analysis, from running class means and one shared covariance."""

from typing import Literal

import torch
from torch import Tensor

from clbench import Between, Settings, option
from clbench_methods.on_features import OnFeatures


class Slda(OnFeatures):
    """Streaming linear discriminant analysis of frozen features."""

    class Options(Settings):
        covariance: Literal["streaming", "fixed", "pooled"] = option(
            "streaming",
            "Σ follows each image, stays the first task's, or is the exact within-class one.",
        )
        shrinkage: float = option(1e-4, "ε: the identity's share in the covariance.", gt=0, le=1)

    options: Options
    search_space = {"shrinkage": Between(1e-6, 0.9, log=True)}  # noqa: RUF012
    citation = (
        "Hayes and Kanan, Lifelong Machine Learning with Deep Streaming Linear Discriminant"
        " Analysis, CVPR Workshops 2020"
    )

    def setup(self) -> None:
        units, width = self.network.outputs.width, self.network.width
        self.state["counts"], self.state["means"] = self.zeros(units), self.zeros(units, width)
        self.state["covariance"] = self.zeros(width, width)

    def update(self, z: Tensor, y: Tensor) -> None:
        state, kind, z = self.state, self.options.covariance, z.double()
        seen = int(state["counts"].sum())
        deviations, seen_of_class = self.stream_means(z, y)
        if seen == 0 and kind != "pooled":
            state["covariance"] = oas_covariance(z - state["means"][y])
        elif kind != "fixed":
            # Σ ← (nΣ + n/(n+1)·δδᵀ)/(n+1) for each image in turn, as one sum. With the count of the
            # image's own class in the weight of δδᵀ, it is Welford's exact update.
            n = seen_of_class if kind == "pooled" else seen + torch.arange(len(z)).to(z)
            scatter = (n / (n + 1) * deviations.T) @ deviations
            state["covariance"] = (seen * state["covariance"] + scatter) / (seen + len(z))

        shrunk = (1 - self.options.shrinkage) * state["covariance"]
        shrunk.diagonal().add_(self.options.shrinkage)
        state["weights"] = torch.linalg.solve(shrunk, state["means"].T)

    def stream_means(self, z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Update the means. Returns each image's δ = z − μ and its class's count before it."""
        means, counts = self.state["means"], self.state["counts"]
        deviations, seen_of_class = torch.empty_like(z), z.new_empty(len(z))
        for unit in y.unique().tolist():
            own = y == unit
            sums = torch.cat([counts[unit] * means[unit, None], z[own]]).cumsum(0)
            running_counts = counts[unit] + torch.arange(len(sums)).to(z)
            running_means = sums / running_counts.clamp(min=1)[:, None]
            deviations[own], seen_of_class[own] = z[own] - running_means[:-1], running_counts[:-1]
            means[unit], counts[unit] = running_means[-1], running_counts[-1]
        return deviations, seen_of_class

    def scores(self, z: Tensor) -> Tensor:
        """zᵀΛμ − ½μᵀΛμ, where the weights are Λμ."""
        weights: Tensor = self.state["weights"]
        means: Tensor = self.state["means"]
        return z.double() @ weights - (means.T * weights).sum(0) / 2


def oas_covariance(centred: Tensor) -> Tensor:
    """Chen et al.'s oracle approximating shrinkage, in the form that scikit-learn has."""
    count, width = centred.shape
    sample = centred.T @ centred / count
    trace, squares = float(sample.diagonal().sum()), float(sample.square().sum())
    spread = (count + 1) * (squares - trace**2 / width)
    share = min(1.0, (squares + trace**2) / spread) if spread > 0 else 1.0
    shrunk = (1 - share) * sample
    shrunk.diagonal().add_(share * trace / width)
    return shrunk
