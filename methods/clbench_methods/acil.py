"""ACIL: a ridge classifier on randomly expanded features, equal to the fit to all tasks at once."""

from torch import Tensor

from clbench import Between, Preset, Settings, option
from clbench_methods.on_features import OnFeatures
from clbench_methods.ridge import PROJECTIONS, RIDGE, Ridge


class Acil(OnFeatures):
    """Analytic class-incremental learning: ridge regression on expanded frozen features."""

    class Options(Settings):
        projections: int = option(8192, PROJECTIONS, ge=0)
        ridge: float = option(0.1, RIDGE, gt=0)

    options: Options
    # The authors' 0.1 overfits badly while the images are about as many as the projections.
    presets = (Preset("tuned on ViT-B/16", ridge=1000.0),)
    search_space = {"ridge": Between(1e-2, 1e5, log=True)}  # noqa: RUF012
    citation = (
        "Zhuang et al., ACIL: Analytic Class-Incremental Learning with Absolute Memorization and"
        " Privacy Protection, NeurIPS 2022"
    )

    def setup(self) -> None:
        self.state["ridge"], self.state["projection"] = {}, None
        if self.options.projections:
            shape, bound = (self.network.width, self.options.projections), self.network.width**-0.5
            projection = self.network.mean.new_empty(shape)
            self.state["projection"] = projection.uniform_(-bound, bound)  # as `nn.Linear` starts

    @property
    def classifier(self) -> Ridge:
        return Ridge(self.state["ridge"], self.state["projection"], self.network.outputs.width)

    def update(self, z: Tensor, y: Tensor) -> None:
        """The paper's recursion on R = (G + λI)⁻¹ gives these weights, at a higher cost."""
        self.classifier.add(z, y)
        (self.state["weights"],) = self.classifier.weights([self.options.ridge])

    def scores(self, z: Tensor) -> Tensor:
        weights: Tensor = self.state["weights"]
        return self.classifier.hidden(z) @ weights
