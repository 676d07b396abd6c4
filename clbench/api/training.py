"""The options of the one training loop, and the protocol that fixes them for every method."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, PositiveInt

from clbench.core.errors import UsageError
from clbench.core.settings import Preset, Settings, listed, option

_COMMON_WORDS = ("steps", "momentum", "milestones")


def _split(value: object) -> object:
    return listed(value) if isinstance(value, str) else value


class Training(Settings):
    """The options that `fit` reads. A method's own options usually extend them."""

    # Other counts of epochs. Setting `epochs` lowers them to it, so that a short run is short.
    shortened_with_epochs: ClassVar[tuple[str, ...]] = ()

    epochs: int = option(10, "The most epochs for one task.", ge=1)
    steps: int | None = option(None, "Steps for one task, in place of a count of epochs.", ge=1)
    batch_size: int = option(64, "Images in a training batch.", ge=2)
    optimizer: Literal["adam", "adamw", "sgd"] = option("adam", "The optimiser.")
    carry_optimizer: bool = option(False, "Keep the optimiser's moments from task to task.")
    lr: float = option(1e-3, "The learning rate at the start of a task.", gt=0)
    momentum: float = option(0.0, "SGD's momentum.", ge=0, lt=1)
    weight_decay: float = option(0.0, "L2 decay on all that is trained.", ge=0)
    schedule: Literal["cosine", "quarter_cosine", "plateau", "milestones", "constant"] = option(
        "cosine", "How the rate changes from epoch to epoch."
    )
    milestones: Annotated[tuple[PositiveInt, ...], BeforeValidator(_split)] = option(
        (), "The epochs after which schedule=milestones lowers the rate."
    )
    monitor: Literal["accuracy", "loss"] = option(
        "accuracy", "The validation figure that makes an epoch the best."
    )
    tie_break: Literal["earlier", "loss"] = option(
        "earlier", "Of equally accurate epochs, the best is the earlier or that of lower loss."
    )
    keep: Literal["best", "last"] = option("best", "The epoch whose parameters are kept.")
    patience: int = option(6, "Plateau: epochs with no new best before the rate falls.", ge=1)
    lr_divisor: float = option(2.0, "What a plateau or a milestone divides the rate by.", gt=1)
    min_lr: float = option(1e-5, "Plateau: training stops when the rate falls below this.", ge=0)
    train_at_min_lr: bool = option(False, "Plateau: train at min_lr for one last plateau.")
    train_norm: bool = option(False, "Train the scales and shifts of batch norm layers.")

    def for_loop(self) -> "Training":
        """Without the options whose names a method has taken for a meaning of its own."""
        fields, usual = type(self).model_fields, Training.model_fields
        taken = [key for key in _COMMON_WORDS if fields[key].description != usual[key].description]
        if unclear := [key for key in taken if not fields[key].description]:
            raise UsageError(
                f"{type(self).__qualname__} declares `{unclear[0]}`, which `fit` also reads. For"
                " another default use a Preset, and for another meaning `option(default, meaning)`."
            )
        return self.model_copy(update={key: usual[key].default for key in taken})


FAST = Preset("fast protocol", "fast", epochs=10, batch_size=64, schedule="cosine", keep="best")
# For a method that sets no rate. Without batch norm, the default would erase pretrained weights.
PRETRAINED_RATES = {"adam": 3e-5, "sgd": 3e-3}
