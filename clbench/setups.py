"""One method on one benchmark and backbone, with every option resolved."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from clbench import registry
from clbench.api.backbone import Backbone
from clbench.api.method import Method
from clbench.api.training import FAST
from clbench.data.benchmark import Benchmark
from clbench.errors import UsageError, unknown
from clbench.names import spelling
from clbench.options import FROM_FILE, RunOptions
from clbench.registry import Found
from clbench.settings import Assignment, Preset, Resolved, Settings, resolve

DATA, BACKBONE = "data", "backbone"


@dataclass(frozen=True)
class Setup:
    method: Found[Method]
    dataset: Found[Benchmark[Any]]
    backbone: Found[Backbone]
    # By the prefix of their keys in `--set`: "" for the method's, "data." and "backbone.".
    resolved: dict[str, Resolved[Settings]]

    def values(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        return {
            prefix + key: value
            for prefix, part in self.resolved.items()
            for key, value in part.options.model_dump(
                mode="json", exclude_defaults=exclude_defaults
            ).items()
        }

    def changed(self, values: Mapping[str, Any]) -> "Setup":
        """The same, with other values for some of the method's options."""
        own = self.resolved[""]
        kept = [Assignment(key, value, own.sources[key]) for key, value in own.options]
        kept = [assignment for assignment in kept if assignment.source != "default"]
        new = [Assignment(key, value, "tuning") for key, value in values.items()]
        resolved = resolve(type(own.options), [*kept, *new], self.method.name)
        return replace(self, resolved=self.resolved | {"": resolved})


def section(values: dict[str, Any], owner: str = "") -> dict[str, Any]:
    """From values keyed as `Setup.values` keys them, those of one owner; by default the method."""
    split = ((*key.rpartition("."), value) for key, value in values.items())
    return {key: value for prefix, _, key, value in split if prefix == owner}


def setups(options: RunOptions) -> list[Setup]:
    """Every method on every dataset, once for each combination of the values that are listed."""
    methods = _distinct("method", _methods(options.methods))
    datasets = _distinct("dataset", map(registry.dataset, options.dataset))
    backbones = [registry.backbone(options.backbone or d.cls.backbone) for d in datasets]
    schemas = _method_schemas(methods) | {
        DATA: [dataset.cls.Options for dataset in datasets],
        BACKBONE: [backbone.cls.Options for backbone in backbones],
    }
    given = list(_addressed(options.assignments, schemas))

    def variants(found: Found[Any], dataset: str, *owners: str) -> Iterator[Resolved[Settings]]:
        schema = found.cls.Options
        presets = _preset_values(
            getattr(found.cls, "presets", ()), schema, options.protocol, dataset
        )
        own = {a.key: a for owner, a in given if owner in owners and a.key in schema.model_fields}
        for chosen in product(*map(_alternatives, own.values())):
            yield resolve(schema, [*presets, *chosen], found.name)

    return [
        Setup(method, dataset, backbone, {"": own, f"{DATA}.": data, f"{BACKBONE}.": network})
        for dataset, backbone in zip(datasets, backbones, strict=True)
        for data in variants(dataset, dataset.name, DATA)
        for network in variants(backbone, dataset.name, BACKBONE)
        for method in methods
        for own in variants(method, dataset.name, "", spelling(method.name))
    ]


def axes_by_method(
    axes: Iterable[Assignment], methods: Sequence[Found[Method]]
) -> dict[str, dict[str, list[Any]]]:
    """The lists of values that reach each method, addressed as in `--set`."""
    given = list(_addressed(axes, _method_schemas(methods)))
    return {
        method.name: {
            axis.key: [each.value for each in _alternatives(axis)]
            for owner, axis in given
            if owner in ("", spelling(method.name)) and axis.key in method.cls.Options.model_fields
        }
        for method in methods
    }


def _method_schemas(methods: Sequence[Found[Method]]) -> dict[str, list[type[Settings]]]:
    own = {spelling(method.name): [method.cls.Options] for method in methods}
    return {"": [method.cls.Options for method in methods], **own}


def _methods(references: Iterable[Any]) -> Iterator[Found[Method]]:
    for reference in references:
        if str(reference).lower() == "all":
            yield from registry.METHODS.all()
        else:
            yield registry.method(reference)


def _distinct(kind: str, candidates: Iterable[Found[Any]]) -> list[Found[Any]]:
    by_name: dict[str, Found[Any]] = {}
    for found in candidates:
        first = by_name.setdefault(found.name, found)
        if first.reference != found.reference:
            raise registry.clash(kind, found.name, first.origin, found.origin)
    return list(by_name.values())


def _addressed(
    assignments: Iterable[Assignment], schemas: dict[str, list[type[Settings]]]
) -> Iterator[tuple[str, Assignment]]:
    """Each assignment with its owner. One that would reach nothing is refused."""
    for assignment in assignments:
        prefix, _, key = assignment.key.rpartition(".")
        owner = spelling(prefix)
        if owner not in schemas:
            if not registry.METHODS.named(owner):
                raise unknown(f"owner in {assignment.key}:", prefix, filter(None, schemas))
            if assignment.source == FROM_FILE:  # one file can serve runs of any of its methods
                continue
            raise UsageError(f"{assignment.key} is set, but {prefix} is not among the methods.")
        fields = {spelling(name): name for schema in schemas[owner] for name in schema.model_fields}
        if spelling(key) not in fields:
            raise unknown(f"option of {prefix or 'these methods'}", key, fields.values())
        yield owner, assignment._replace(key=fields[spelling(key)])


def _alternatives(assignment: Assignment) -> list[Assignment]:
    if not isinstance(assignment.value, list):
        return [assignment]
    if not assignment.value:
        raise UsageError(f"the list of values for {assignment.key} is empty.")
    return [assignment._replace(value=value) for value in assignment.value]


def _preset_values(
    presets: Sequence[Preset], schema: type[Settings], protocol: str, dataset: str
) -> list[Assignment]:
    """Weakest first: presets for any protocol, the protocol's own values, presets for it."""

    def values(wanted: str | None) -> list[Assignment]:
        matching = [p for p in presets if p.protocol == wanted and p.covers(dataset)]
        return [assignment for preset in matching for assignment in preset.assignments]

    fixed = FAST.assignments if protocol == FAST.protocol else []
    return [*values(None), *(a for a in fixed if a.key in schema.model_fields), *values(protocol)]
