"""SimpleCIL: predict the class whose mean feature is at the smallest angle to the image's."""

from torch import Tensor
from torch.nn import functional as F

from clbench_methods.on_features import OnFeatures, one_hot


class SimpleCil(OnFeatures):
    """The nearest class mean of frozen features, by cosine."""

    citation = (
        "Zhou et al., Revisiting Class-Incremental Learning with Pre-Trained Models:"
        " Generalizability and Adaptivity are All You Need, IJCV 2024"
    )

    def setup(self) -> None:
        self.state["sums"] = self.zeros(self.network.outputs.width, self.network.width)

    def update(self, z: Tensor, y: Tensor) -> None:
        self.state["sums"] += class_sums(z, y, self.network.outputs.width)

    def scores(self, z: Tensor) -> Tensor:
        return cosines(z.double(), self.state["sums"])


def class_sums(z: Tensor, y: Tensor, units: int) -> Tensor:
    """A class's sum has the direction of its mean, and a cosine needs no more."""
    return one_hot(y, units).T @ z.double()


def cosines(z: Tensor, prototypes: Tensor) -> Tensor:
    return F.normalize(z) @ F.normalize(prototypes).T
