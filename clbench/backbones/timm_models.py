"""Any model of the timm library (Wightman 2019) as a trunk."""

from typing import Any

from clbench.api.backbone import Backbone, Trunk
from clbench.errors import UsageError, unknown
from clbench.monitor import off_the_clock
from clbench.settings import Preset, option


class Timm(Backbone):
    """timm/NAME: any timm model, with its own input size and normalisation."""

    class Options(Backbone.Options):
        pretrained: bool = option(True, "Start from the weights published with the model.")
        image_size: int | None = option(None, "The input side, in place of the model's own.", ge=1)

    options: Options
    presets = (Preset("ours", norm="per_task"),)
    family = True

    def build(self, shape: tuple[int, int, int]) -> Trunk:
        with off_the_clock():
            import timm
            from timm.data.config import resolve_model_data_config

        name, pretrained, side = self.variant, self.options.pretrained, self.options.image_size
        if not timm.is_model(name):
            raise unknown("timm model", name, timm.list_models())
        try:
            fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
            resized: dict[str, Any] = {"img_size": side} if side and fixed_size else {}
            model = timm.create_model(name, pretrained=pretrained, num_classes=0, **resized)
        except (RuntimeError, OSError) as error:
            hint = " For random weights, add --set backbone.pretrained=false." * pretrained
            raise UsageError(f"cannot load timm/{name}: {error}{hint}") from error
        config = resolve_model_data_config(model)
        size = (side, side) if side else tuple(config["input_size"][1:])
        return Trunk(model, size, tuple(config["mean"]), tuple(config["std"]), pretrained)
