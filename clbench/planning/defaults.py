"""The values that a run's options have when the user does not set them."""

from collections.abc import Sequence
from typing import Any

from clbench.api.backbone import Backbone, Outline
from clbench.api.training import FAST, PRETRAINED_RATES, Training
from clbench.core.errors import UsageError
from clbench.core.settings import Assignment, Preset, Resolved, Settings, resolve
from clbench.data.benchmark import Benchmark
from clbench.data.own_files import FileOptions
from clbench.planning.registry import Found
from clbench.planning.request import RunOptions

_BENCHMARK, _SCENARIO, _NO_VALIDATION = "the benchmark", "the scenario", "no validation data"
_LARGE_IMAGES, _LARGEST_SMALL_SIDE, _BATCH_OF_LARGE_IMAGES = "large images", 96, 16


def from_presets(
    cls: type[Any],
    request: RunOptions,
    dataset: Found[Benchmark[Any]],
    outline: Outline | None = None,
) -> list[Assignment]:
    """Weakest first: presets for any protocol, the protocol's own values, presets for it."""
    protocol, like = request.protocol, dataset.cls.presets_of
    presets: list[Preset] = [
        preset
        for preset in getattr(cls, "presets", ())
        if not preset.datasets or {dataset.name, like} & {*preset.datasets}
        if not preset.scenarios or request.scenario in preset.scenarios
        if preset.suits_batch_norm or not (outline and outline.has_batch_norm)
    ]

    def assignments(preset: Preset) -> list[Assignment]:
        if not preset.datasets or dataset.name in preset.datasets:
            return preset.assignments
        return [a._replace(source=f"{a.source}, as for {like}") for a in preset.assignments]

    def values(*protocols: str | None, pretrained: bool = False) -> list[Assignment]:
        matching = (p for p in presets if p.protocol in protocols)
        return [a for p in matching if p.needs_pretrained == pretrained for a in assignments(p)]

    fixed = FAST.assignments if protocol == FAST.protocol else []
    own = [a for a in fixed if a.key in cls.Options.model_fields]
    usual = [*values(None), *own, *values(protocol)]
    if not (outline and outline.pretrained):
        return usual
    keeps_its_rate = outline.has_batch_norm or getattr(cls, "freezes_backbone", False)
    weakest = [] if keeps_its_rate else _pretrained_rate(cls.Options)
    return [*weakest, *usual, *values(None, protocol, pretrained=True)]


def from_model(backbone: Backbone) -> list[Assignment]:
    return [Assignment(key, value, "the model") for key, value in backbone.own_options().items()]


def for_backbone(
    backbone: type[Backbone], benchmark: Benchmark[Any], outline: Outline, scenario: str
) -> list[Assignment]:
    suited = backbone.options_for(benchmark.shape) if _is_large(benchmark) else {}
    assignments = [Assignment(key, value, _LARGE_IMAGES) for key, value in suited.items()]
    if outline.has_batch_norm and scenario != "task":
        assignments.append(Assignment("norm", "per_task", _SCENARIO))
    elif outline.has_batch_norm:
        assignments.append(Assignment("norm", type(benchmark).norm, _BENCHMARK))
    return assignments


def _is_large(benchmark: Benchmark[Any]) -> bool:
    return min(benchmark.shape[1:]) > _LARGEST_SMALL_SIDE


def for_data(benchmark: type[Benchmark[Any]], outline: Outline) -> list[Assignment]:
    """A folder's images are imported at the backbone's size, and cropped as it was pretrained."""
    if not (outline.size and issubclass(benchmark.Options, FileOptions)):
        return []
    values = {"image_size": min(max(*outline.size, 16), 1024), "centre_crop": outline.pretrained}
    return [Assignment(key, value, "the backbone") for key, value in values.items()]


def method_options(
    schema: type[Settings],
    assignments: Sequence[Assignment],
    owner: str,
    benchmark: Benchmark[Any],
    scenario: str,
) -> Resolved[Settings]:
    """Resolve a method's options, with the values that follow from the others.

    Each is assigned only where it matters, since it makes the run another one.
    """
    options = resolve(schema, assignments, owner).options
    if not isinstance(options, Training):
        return Resolved(options, assignments)
    given = {assignment.key for assignment in assignments if assignment.by_user}
    tie_break = Assignment("tie_break", benchmark.tie_break, _BENCHMARK)
    weakest = [tie_break] if options.monitor == "accuracy" else []
    if _is_large(benchmark):
        weakest.append(Assignment("batch_size", _BATCH_OF_LARGE_IMAGES, _LARGE_IMAGES))
    needed = []
    if scenario != "task":  # the epoch that is best on the new task alone has forgotten the old
        needed.append(Assignment("keep", "last", _SCENARIO))
    if not benchmark.has_validation:
        needed.append(Assignment("keep", "last", _NO_VALIDATION))
    if not benchmark.has_validation and options.schedule == "plateau":
        needed.append(Assignment("schedule", "cosine", _NO_VALIDATION))
    strongest = [assignment for assignment in needed if assignment.key not in given]
    shortened = [
        Assignment(key, options.epochs, "epochs")
        for key in options.shortened_with_epochs
        if "epochs" in given and key not in given and getattr(options, key) > options.epochs
    ]
    resolved = resolve(schema, [*weakest, *assignments, *strongest, *shortened], owner)
    if isinstance(resolved.options, Training):
        _require_coherent(resolved.options.for_loop(), owner, benchmark.has_validation)
    return resolved


def _require_coherent(options: Training, owner: str, has_validation: bool) -> None:
    """Refuse a setting that training would have to ignore."""
    if not has_validation and (options.keep == "best" or options.schedule == "plateau"):
        problem = "keep=best and schedule=plateau need validation data"
    elif options.momentum and options.optimizer != "sgd":
        problem = "momentum needs optimizer=sgd"
    elif bool(options.milestones) != (options.schedule == "milestones"):
        problem = "schedule=milestones and a list of milestones go together"
    else:
        return
    raise UsageError(f"{owner}: {problem}.")


def _pretrained_rate(schema: type[Settings]) -> list[Assignment]:
    fields = schema.model_fields
    if not issubclass(schema, Training) or fields["lr"].default != Training().lr:
        return []
    rate = PRETRAINED_RATES.get(fields["optimizer"].default)
    return [Assignment("lr", rate, "a pretrained backbone")] if rate else []
