"""Any model of the timm library (Wightman 2019) as a trunk."""

from contextlib import nullcontext
from typing import Any, Literal

from torch import nn
from torch.overrides import TorchFunctionMode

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
        weights: str | None = option(None, "The tag of the weights, if the name ends in none.")
        resize: int | None = option(
            None, "Resize the shorter side to this, then cut the input from the centre.", ge=1
        )
        interpolation: Literal["bilinear", "bicubic"] = option("bilinear", "How it is resized.")
        normalisation: Literal["model", "benchmark", "off"] = option(
            "model", "Whose mean and deviation are used. With off, pixels lie from 0 to 1."
        )
        crop_area: float | None = option(
            None, "Train on mirrored random crops of at least this share of the area.", gt=0, le=1
        )

    options: Options
    presets = (Preset("ours", norm="per_task"),)
    family = True

    def build(self, shape: Shape) -> Trunk:
        options, side = self.options, self.options.image_size
        with off_the_clock():
            from timm.data.config import resolve_model_data_config

            model = self._model(side)
        config = resolve_model_data_config(model)
        size = (side, side) if side else tuple(config["input_size"][1:])
        if options.resize and options.resize < max(size):
            raise UsageError(f"backbone.resize must be at least the input's side, {max(size)}.")
        mean, std = {
            "model": (tuple(config["mean"]), tuple(config["std"])),
            "benchmark": (None, None),
            "off": ((0.0,) * 3, (1.0,) * 3),
        }[options.normalisation]
        if mean is None and shape[0] != config["input_size"][0]:
            raise UsageError(
                "backbone.normalisation=benchmark needs the model's count of channels."
            )
        return Trunk(
            *(model, size, mean, std, options.pretrained),
            resize=options.resize,
            interpolation=options.interpolation,
            crop_area=options.crop_area,
        )

    def own_options(self) -> dict[str, Any]:
        """The weights that a bare name means today, and the resizing that they were tested with."""
        if not (self.options.pretrained and (published := self._published())):
            return {}
        _, height, width = published.input_size
        side = self.options.image_size or max(height, width)
        own = {
            "resize": int(side / published.crop_pct) if published.crop_pct < 1 else None,
            "interpolation": "bilinear" if published.interpolation == "bilinear" else "bicubic",
        }
        return own if "." in self.variant else own | {"weights": published.tag or None}

    def outline(self, shape: Shape) -> Outline:
        if not self.options.pretrained:
            return super().outline(shape)
        untrained = Timm(self.options.model_copy(update={"pretrained": False}), self.variant)
        with _WithoutDraws():
            return untrained.outline(shape)._replace(pretrained=True)  # which downloads nothing

    def weights_digest(self, shape: Shape, *, download: bool) -> str | None:
        if not (self.options.pretrained and (download or self._local_weights())):
            return None
        # At the model's own size, since resampling its positions would round by processor.
        with forked():
            return digest(self._model(None).state_dict())

    @property
    def _name(self) -> str:
        if self.options.weights and "." in self.variant:
            raise UsageError(f"{self.variant} names its weights, so leave out backbone.weights.")
        return ".".join(filter(None, [self.variant, self.options.weights]))

    def _published(self) -> Any:
        import timm

        try:
            return timm.get_pretrained_cfg(self._name)
        except RuntimeError:
            tags = timm.list_pretrained(f"{self.variant.partition('.')[0]}.*")
            raise unknown("timm weights", self._name, tags) from None

    def _model(self, side: int | None) -> nn.Module:
        import timm

        name, pretrained = self._name, self.options.pretrained
        if not timm.is_model(name):
            raise unknown("timm model", name, timm.list_models())
        try:
            extras: dict[str, Any] = {}
            if side and getattr(self._published(), "fixed_input_size", False):
                extras["img_size"] = side
            if pretrained and (file := self._local_weights()):
                extras["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
            with _WithoutDraws() if pretrained else nullcontext():
                model: nn.Module = timm.create_model(name, pretrained, num_classes=0, **extras)
        except Exception as error:  # each library on the way to the Hub has errors of its own
            hint = " For random weights, add --set backbone.pretrained=false." if pretrained else ""
            raise UsageError(f"cannot load timm/{name}: {error}{hint}") from error
        return model

    def _local_weights(self) -> str | None:
        """Given no file, timm would ask the Hub for a newer one at every build."""
        from huggingface_hub import try_to_load_from_cache

        published = self._published()
        if published is None or published.file or not published.hf_hub_id:
            return published.file if published else None
        names = ["model.safetensors", "pytorch_model.bin"]
        if published.hf_hub_filename:  # the models of OpenCLIP
            names = ["open_clip_model.safetensors", "open_clip_pytorch_model.bin"]
        found = (try_to_load_from_cache(published.hf_hub_id, name) for name in names)
        return next((file for file in found if isinstance(file, str)), None)


class _WithoutDraws(TorchFunctionMode):
    """Leaves out the random start of weights that are then loaded: a second for each ViT-B."""

    STEPS = ("uniform_", "normal_", "kaiming_uniform_", "erfinv_", "mul_", "add_", "clamp_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in self.STEPS:
            target = args[0] if args else kwargs["tensor"]
            if isinstance(target, nn.Parameter):
                return target
        return func(*args, **kwargs or {})
