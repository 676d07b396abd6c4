"""Any model of the timm library (Wightman 2019) as a trunk."""

from typing import Any

from torch import nn

from clbench.api.backbone import Backbone, Outline, Shape, Trunk, digest
from clbench.core.errors import UsageError, unknown
from clbench.core.monitor import off_the_clock
from clbench.core.randomness import forked
from clbench.core.settings import Preset, option


class Timm(Backbone):
    """timm/NAME: any timm model, with its own input size and normalisation."""

    class Options(Backbone.Options):
        pretrained: bool = option(True, "Start from the weights published with the model.")
        image_size: int | None = option(None, "The input side, in place of the model's own.", ge=1)

    options: Options
    presets = (Preset("ours", norm="per_task"),)
    family = True

    def build(self, shape: Shape) -> Trunk:
        side = self.options.image_size
        with off_the_clock():
            from timm.data.config import resolve_model_data_config

            model = self._model(side)
        config = resolve_model_data_config(model)
        size = (side, side) if side else tuple(config["input_size"][1:])
        mean, std = tuple(config["mean"]), tuple(config["std"])
        return Trunk(model, size, mean, std, self.options.pretrained)

    def outline(self, shape: Shape) -> Outline:
        if not self.options.pretrained:
            return super().outline(shape)
        untrained = Timm(self.options.model_copy(update={"pretrained": False}), self.variant)
        return untrained.outline(shape)._replace(pretrained=True)  # which downloads nothing

    def weights_digest(self, shape: Shape, *, download: bool) -> str | None:
        if not (self.options.pretrained and (download or self._local_weights())):
            return None
        # At the model's own size, since resampling its positions would round by processor.
        with forked():
            return digest(self._model(None).state_dict())

    def _model(self, side: int | None) -> nn.Module:
        import timm

        name, pretrained = self.variant, self.options.pretrained
        if not timm.is_model(name):
            raise unknown("timm model", name, timm.list_models())
        try:
            extras: dict[str, Any] = {}
            if side and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
                extras["img_size"] = side
            if pretrained and (file := self._local_weights()):
                extras["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
            model: nn.Module = timm.create_model(name, pretrained, num_classes=0, **extras)
        except Exception as error:  # each library on the way to the Hub has errors of its own
            hint = " For random weights, add --set backbone.pretrained=false." if pretrained else ""
            raise UsageError(f"cannot load timm/{name}: {error}{hint}") from error
        return model

    def _local_weights(self) -> str | None:
        """Given no file, timm would ask the Hub for a newer one at every build."""
        import timm
        from huggingface_hub import try_to_load_from_cache

        published = timm.get_pretrained_cfg(self.variant)
        if published is None or published.file or not published.hf_hub_id:
            return published.file if published else None
        names = ["model.safetensors", "pytorch_model.bin"]
        if published.hf_hub_filename:  # the models of OpenCLIP
            names = ["open_clip_model.safetensors", "open_clip_pytorch_model.bin"]
        found = (try_to_load_from_cache(published.hf_hub_id, name) for name in names)
        return next((file for file in found if isinstance(file, str)), None)
