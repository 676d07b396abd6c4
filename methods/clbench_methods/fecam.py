"""FeCAM: predict the nearest class mean, by a Mahalanobis distance of each class's own."""

from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from clbench import Between, Settings, option
from clbench_methods.on_features import OnFeatures

LEAST_VARIANCE = 1e-12  # with it, a class of one image gets the Euclidean distance


class Fecam(OnFeatures):
    """The nearest class mean of frozen features, under each class's own covariance."""

    class Options(Settings):
        metric: Literal["mahalanobis", "euclidean"] = option(
            "mahalanobis", "The distance to a class's mean."
        )
        diagonal_shrinkage: float = option(
            1.0, "γ₁: the multiple of a class's mean variance that each variance gains.", gt=0
        )

    options: Options
    search_space = {"diagonal_shrinkage": Between(0.01, 100.0, log=True)}  # noqa: RUF012
    scenarios: ClassVar[tuple[str, ...]] = ("task", "class")
    citation = (
        "Goswami et al., FeCAM: Exploiting the Heterogeneity of Class Distributions in"
        " Exemplar-Free Continual Learning, NeurIPS 2023"
    )

    def setup(self) -> None:
        self.state["classes"] = []

    def update(self, z: Tensor, y: Tensor) -> None:
        classes, unit_length = self.state["classes"], F.normalize(z.double())
        for unit in range(len(classes), self.network.outputs.seen):
            own = unit_length[y == unit]
            mean = own.sum(0) / max(1, len(own))
            kept = {"mean": mean}
            if self.options.metric == "mahalanobis":
                kept |= inverse_correlation(own - mean, self.options.diagonal_shrinkage)
            classes.append({name: value.to(z.dtype) for name, value in kept.items()})

    def scores(self, z: Tensor) -> Tensor:
        z = F.normalize(z)
        return -torch.stack([squared_distance(z, **kept) for kept in self.state["classes"]], 1)


def inverse_correlation(centred: Tensor, shrinkage: float) -> dict[str, Tensor]:
    """N⁻¹ = diag(scale)·(I − FᵀF)·diag(scale), for the correlation matrix N of S = Σ + γI.

    With Σ = AᵀA, Woodbury's identity gives γS⁻¹ = I − Aᵀ(AAᵀ + γI)⁻¹A. So the factor F has a row
    for each image or for each feature, whichever are fewer.
    """
    count, width = centred.shape
    root = centred / max(1, count - 1) ** 0.5
    variances = root.square().sum(0)
    added = (shrinkage * variances.mean()).clamp(min=LEAST_VARIANCE)
    if count > width:
        root = torch.linalg.qr(root, mode="r").R
    inner = root @ root.T
    inner.diagonal().add_(added)
    factor = torch.linalg.solve_triangular(torch.linalg.cholesky(inner), root, upper=False)
    return {"scale": (variances / added + 1).sqrt(), "factor": factor}


def squared_distance(
    z: Tensor, mean: Tensor, scale: Tensor | None = None, factor: Tensor | None = None
) -> Tensor:
    """(z − μ)ᵀN⁻¹(z − μ), with N = I for a class that has only a mean."""
    if scale is None or factor is None:
        return (z - mean).square().sum(1)
    scaled = (z - mean) * scale
    return scaled.square().sum(1) - (scaled @ factor.T).square().sum(1)
