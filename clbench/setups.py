"""One method on one benchmark and backbone, with every option resolved."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

from clbench import defaults, registry
from clbench.api.backbone import Backbone, Outline, Shape
from clbench.api.method import Method
from clbench.data.benchmark import Benchmark
from clbench.errors import UsageError, unknown
from clbench.names import spelling
from clbench.options import FROM_FILE, RunOptions, cache_folder
from clbench.plugins import blaming
from clbench.registry import Found
from clbench.settings import Assignment, Resolved, Settings, resolve, takes

DATA, BACKBONE = "data", "backbone"


@dataclass(frozen=True)
class Setup:
    method: Found[Method]
    dataset: Found[Benchmark[Any]]
    backbone: Found[Backbone]
    # By the prefix of their keys in `--set`: "" for the method's, "data." and "backbone.".
    resolved: dict[str, Resolved[Settings]]
    outline: Outline
    assignments: Sequence[Assignment]  # the presets' and the user's, for the method

    @property
    def network(self) -> Backbone:
        return instance(self.backbone, self.resolved[f"{BACKBONE}."].options)

    @property
    def departures(self) -> list[str]:
        return [prefix + key for prefix, part in self.resolved.items() for key in part.departures]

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
        tried = [Assignment(key, value, "tuning", by_user=True) for key, value in values.items()]
        assignments = [*self.assignments, *tried]
        own = _method_options(self.method, self.dataset, assignments)
        return replace(self, resolved=self.resolved | {"": own}, assignments=assignments)


def instance(backbone: Found[Backbone], options: Settings) -> Backbone:
    return backbone.cls(options, backbone.name.partition("/")[2])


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

    def choices(found: Found[Any], *owners: str) -> list[Sequence[Assignment]]:
        schema = found.cls.Options
        own = {a.key: a for owner, a in given if owner in owners and a.key in schema.model_fields}
        return list(product(*(_alternatives(a, schema) for a in own.values())))

    found = []
    for dataset, backbone in zip(datasets, backbones, strict=True):
        for for_data, for_network in product(choices(dataset, DATA), choices(backbone, BACKBONE)):
            shared, outline = _shared_options(dataset, for_data, backbone, for_network, options)
            for method in methods:
                presets = defaults.from_presets(
                    method.cls, options.protocol, dataset.name, pretrained=outline.pretrained
                )
                for chosen in choices(method, "", spelling(method.name)):
                    assignments = [*presets, *chosen]
                    resolved = {"": _method_options(method, dataset, assignments), **shared}
                    found.append(Setup(method, dataset, backbone, resolved, outline, assignments))
    return found


def _method_options(
    method: Found[Method], dataset: Found[Benchmark[Any]], assignments: Sequence[Assignment]
) -> Resolved[Settings]:
    schema, tie_break = method.cls.Options, dataset.cls.tie_break
    return defaults.method_options(schema, assignments, method.name, tie_break)


def _shared_options(
    dataset: Found[Benchmark[Any]],
    for_data: Sequence[Assignment],
    backbone: Found[Backbone],
    for_network: Sequence[Assignment],
    options: RunOptions,
) -> tuple[dict[str, Resolved[Settings]], Outline]:
    """The options of the data and of the network, each of whose defaults depend on the other."""

    def resolved(found: Found[Any], weakest: list[Assignment]) -> Resolved[Settings]:
        presets = defaults.from_presets(found.cls, options.protocol, dataset.name)
        given = for_data if found is dataset else for_network
        return resolve(found.cls.Options, [*weakest, *presets, *given], found.name)

    shape = dataset.cls(resolved(dataset, []).options, cache_folder(options.data_dir)).shape
    network = resolved(backbone, []).options
    outline = _outline(backbone, network.model_dump_json(), shape)
    return {
        f"{DATA}.": resolved(dataset, defaults.for_data(dataset.cls, outline)),
        f"{BACKBONE}.": resolved(backbone, defaults.for_backbone(dataset.cls, outline)),
    }, outline


@cache
def _outline(backbone: Found[Backbone], options: str, shape: Shape) -> Outline:
    with blaming(f"the backbone {backbone.name}"):
        return instance(backbone, backbone.cls.Options(**json.loads(options))).outline(shape)


def axes_by_method(
    axes: Iterable[Assignment], methods: Sequence[Found[Method]]
) -> dict[str, dict[str, list[Any]]]:
    """The lists of values that reach each method, addressed as in `--set`."""
    given = list(_addressed(axes, _method_schemas(methods)))
    return {
        method.name: {
            axis.key: [each.value for each in _alternatives(axis, method.cls.Options)]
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


def _alternatives(assignment: Assignment, schema: type[Settings]) -> list[Assignment]:
    """A list is a sweep, unless the option takes it whole and takes none of its items."""
    key, values = assignment.key, assignment.value
    if not isinstance(values, list):
        return [assignment]
    if not values:
        raise UsageError(f"the list of values for {key} is empty.")
    if takes(schema, key, values) and not any(takes(schema, key, value) for value in values):
        return [assignment]
    return [assignment._replace(value=value) for value in values]
