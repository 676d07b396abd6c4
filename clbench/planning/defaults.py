"""The values that a run's options have when the user does not set them."""

from collections.abc import Sequence
from typing import Any

from clbench.api.backbone import Outline
from clbench.api.training import FAST, PRETRAINED_RATES, Training
from clbench.core.settings import Assignment, Preset, Resolved, Settings, resolve
from clbench.data.benchmark import Benchmark
from clbench.data.folder import FolderOptions

_BENCHMARK = "the benchmark"


def from_presets(
    cls: type[Any], protocol: str, dataset: str, outline: Outline | None = None
) -> list[Assignment]:
    """Weakest first: presets for any protocol, the protocol's own values, presets for it."""
    presets: list[Preset] = [
        preset
        for preset in getattr(cls, "presets", ())
        if dataset in preset.datasets or not preset.datasets
        if preset.suits_batch_norm or not (outline and outline.has_batch_norm)
    ]

    def values(*protocols: str | None, pretrained: bool = False) -> list[Assignment]:
        matching = (p for p in presets if p.protocol in protocols)
        return [a for p in matching if p.needs_pretrained == pretrained for a in p.assignments]

    fixed = FAST.assignments if protocol == FAST.protocol else []
    own = [a for a in fixed if a.key in cls.Options.model_fields]
    usual = [*values(None), *own, *values(protocol)]
    if not (outline and outline.pretrained):
        return usual
    weakest = [] if outline.has_batch_norm else _pretrained_rate(cls.Options)
    return [*weakest, *usual, *values(None, protocol, pretrained=True)]


def for_backbone(benchmark: type[Benchmark[Any]], outline: Outline) -> list[Assignment]:
    return [Assignment("norm", benchmark.norm, _BENCHMARK)] if outline.has_batch_norm else []


def for_data(benchmark: type[Benchmark[Any]], outline: Outline) -> list[Assignment]:
    """A folder's images are imported at the size at which the backbone takes them."""
    if not (outline.size and issubclass(benchmark.Options, FolderOptions)):
        return []
    return [Assignment("image_size", min(max(*outline.size, 16), 1024), "the backbone")]


def method_options(
    schema: type[Settings], assignments: Sequence[Assignment], owner: str, tie_break: str
) -> Resolved[Settings]:
    """Resolve a method's options, with the values that follow from the others.

    Each is assigned only where it matters, since it makes the run another one.
    """
    options = resolve(schema, assignments, owner).options
    if not isinstance(options, Training):
        return Resolved(options, assignments)
    given = {assignment.key for assignment in assignments if assignment.by_user}
    ties = [Assignment("tie_break", tie_break, _BENCHMARK)] if options.monitor == "accuracy" else []
    shortened = [
        Assignment(key, options.epochs, "epochs")
        for key in options.shortened_with_epochs
        if "epochs" in given and key not in given and getattr(options, key) > options.epochs
    ]
    return resolve(schema, [*ties, *assignments, *shortened], owner)


def _pretrained_rate(schema: type[Settings]) -> list[Assignment]:
    fields = schema.model_fields
    if not issubclass(schema, Training) or fields["lr"].default != Training().lr:
        return []
    rate = PRETRAINED_RATES.get(fields["optimizer"].default)
    return [Assignment("lr", rate, "a pretrained backbone")] if rate else []
