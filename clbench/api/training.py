"""The options of the one training loop, and the protocol that fixes them for every method."""

from typing import ClassVar, Literal

from clbench.core.settings import Preset, Settings, option


class Training(Settings):
    """The options that `fit` reads. A method's own options usually extend them."""

    # Other counts of epochs. Setting `epochs` lowers them to it, so that a short run is short.
    shortened_with_epochs: ClassVar[tuple[str, ...]] = ()

    epochs: int = option(10, "The most epochs for one task.", ge=1)
    batch_size: int = option(64, "Images in a training batch.", ge=2)
    optimizer: Literal["adam", "sgd"] = option("adam", "The optimiser, new for each task.")
    lr: float = option(1e-3, "The learning rate at the start of a task.", gt=0)
    weight_decay: float = option(0.0, "L2 decay on all that is trained.", ge=0)
    schedule: Literal["cosine", "plateau", "constant"] = option(
        "cosine", "How the rate changes from epoch to epoch."
    )
    monitor: Literal["accuracy", "loss"] = option(
        "accuracy", "The validation figure that makes an epoch the best."
    )
    tie_break: Literal["earlier", "loss"] = option(
        "earlier", "Of equally accurate epochs, the best is the earlier or that of lower loss."
    )
    keep: Literal["best", "last"] = option("best", "The epoch whose parameters are kept.")
    patience: int = option(6, "Plateau: epochs with no new best before the rate falls.", ge=1)
    lr_divisor: float = option(2.0, "Plateau: what the rate is then divided by.", gt=1)
    min_lr: float = option(1e-5, "Plateau: training stops when the rate falls below this.", ge=0)
    train_at_min_lr: bool = option(False, "Plateau: train at min_lr for one last plateau.")
    train_norm: bool = option(False, "Train the scales and shifts of batch norm layers.")


FAST = Preset("fast protocol", "fast", epochs=10, batch_size=64, schedule="cosine", keep="best")
# For a method that sets no rate. Without batch norm, the default would erase pretrained weights.
PRETRAINED_RATES = {"adam": 3e-5, "sgd": 3e-3}
