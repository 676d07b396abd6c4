"""Resolving a request into setups: each one method on one benchmark and backbone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

from clbench.api.backbone import Backbone, Outline, Shape
from clbench.api.method import Method
from clbench.core.errors import UsageError, blaming, unknown
from clbench.core.names import match, spelling
from clbench.core.settings import Assignment, Resolved, Settings, resolve, takes
from clbench.data.benchmark import Benchmark
from clbench.planning import defaults, registry
from clbench.planning.registry import Found
from clbench.planning.request import FROM_FILE, RunOptions, cache_folder

DATA, BACKBONE = "data", "backbone"


@dataclass(frozen=True, eq=False)
class Testbed:
    """The data and the network, which the methods of a table share."""

    dataset: Found[Benchmark[Any]]
    backbone: Found[Backbone]
    data_options: Resolved[Settings]
    backbone_options: Resolved[Settings]
    benchmark: Benchmark[Any]
    outline: Outline


@dataclass(eq=False)
class Setup:
    request: RunOptions
    testbed: Testbed
    method: Found[Method]
    assignments: Sequence[Assignment]  # the presets' and the user's, for the method

    def __post_init__(self) -> None:
        schema, ties = self.method.cls.Options, self.testbed.benchmark.tie_break
        self.options = defaults.method_options(schema, self.assignments, self.method.name, ties)

    @property
    def parts(self) -> dict[str, Resolved[Settings]]:
        """By how their keys start in `--set`."""
        data, network = self.testbed.data_options, self.testbed.backbone_options
        return {"": self.options, f"{DATA}.": data, f"{BACKBONE}.": network}

    @property
    def tasks(self) -> int:
        return self.request.tasks or self.testbed.benchmark.task_count

    @property
    def sources(self) -> dict[str, str]:
        parts = self.parts.items()
        return {start + key: source for start, p in parts for key, source in p.sources.items()}

    @property
    def departures(self) -> list[str]:
        return [start + key for start, part in self.parts.items() for key in part.departures]

    def values(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        return {
            start + key: value
            for start, part in self.parts.items()
            for key, value in part.options.model_dump(
                mode="json", exclude_defaults=exclude_defaults
            ).items()
        }

    def changed(self, values: Mapping[str, Any], source: str) -> "Setup":
        """The same, with other values for some of the method's options."""
        new = [Assignment(key, value, source, by_user=True) for key, value in values.items()]
        return replace(self, assignments=[*self.assignments, *new])


def section(values: dict[str, Any], owner: str = "") -> dict[str, Any]:
    """From values keyed as `Setup.values` keys them, those of one owner; by default the method."""
    split = ((*key.rpartition("."), value) for key, value in values.items())
    return {key: value for prefix, _, key, value in split if prefix == owner}


def instance(backbone: Found[Backbone], options: Settings) -> Backbone:
    return backbone.cls(options, backbone.name.partition("/")[2])


def setups(request: RunOptions) -> list[Setup]:
    """Every method on every dataset, once for each combination of the values that are listed."""
    methods = _distinct("method", _methods(request.methods))
    datasets = _distinct("dataset", map(registry.dataset, request.dataset))
    backbones = [registry.backbone(request.backbone or d.cls.backbone) for d in datasets]
    schemas = _method_schemas(methods) | {
        DATA: [dataset.cls.Options for dataset in datasets],
        BACKBONE: [backbone.cls.Options for backbone in backbones],
    }
    given = list(_addressed(request.assignments, schemas))

    def choices(found: Found[Any], *owners: str) -> list[Sequence[Assignment]]:
        schema = found.cls.Options
        own = {a.key: a for owner, a in given if owner in owners and a.key in schema.model_fields}
        return list(product(*(_alternatives(a, schema) for a in own.values())))

    testbeds = [
        _testbed(request, dataset, for_data, backbone, for_network)
        for dataset, backbone in zip(datasets, backbones, strict=True)
        for for_data in choices(dataset, DATA)
        for for_network in choices(backbone, BACKBONE)
    ]
    found = []
    for testbed, method in product(testbeds, methods):
        presets = defaults.from_presets(
            method.cls, request.protocol, testbed.dataset.name, testbed.outline
        )
        for chosen in choices(method, "", spelling(method.name)):
            found.append(Setup(request, testbed, method, [*presets, *chosen]))
    return found


def _testbed(
    request: RunOptions,
    dataset: Found[Benchmark[Any]],
    for_data: Sequence[Assignment],
    backbone: Found[Backbone],
    for_network: Sequence[Assignment],
) -> Testbed:
    """The defaults of the data and of the network each depend on the other."""

    def resolved(found: Found[Any], weakest: list[Assignment]) -> Resolved[Settings]:
        presets = defaults.from_presets(found.cls, request.protocol, dataset.name)
        given = for_data if found is dataset else for_network
        return resolve(found.cls.Options, [*weakest, *presets, *given], found.name)

    cache = cache_folder(request.data_dir)
    benchmark = dataset.cls(resolved(dataset, []).options, cache)
    network = resolved(backbone, []).options
    outline = _outline(backbone, network.model_dump_json(), benchmark.shape)
    data = resolved(dataset, defaults.for_data(dataset.cls, outline))
    if data.options != benchmark.options:
        benchmark = dataset.cls(data.options, cache)
    if request.fingerprint and not benchmark.use_copy(request.fingerprint):
        raise UsageError(f"{cache} has no copy of {dataset.name} with that fingerprint.")
    _require_tasks(request, dataset.name, benchmark.task_count)
    network_options = resolved(backbone, defaults.for_backbone(dataset.cls, outline))
    return Testbed(dataset, backbone, data, network_options, benchmark, outline)


@cache
def _outline(backbone: Found[Backbone], options: str, shape: Shape) -> Outline:
    with blaming(f"the backbone {backbone.name}"):
        return instance(backbone, backbone.cls.Options.model_validate_json(options)).outline(shape)


def _require_tasks(request: RunOptions, dataset: str, count: int) -> None:
    tasks = request.tasks or count
    if tasks > count:
        raise UsageError(f"--tasks {tasks} is too many: {dataset} has {count}.")
    if request.chosen_task >= tasks:
        raise UsageError(
            f"--chosen-task {request.chosen_task} is past the end:"
            f" these runs of {dataset} have tasks 0 to {tasks - 1}."
        )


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
        fields = [name for schema in schemas[owner] for name in schema.model_fields]
        option = match(f"option of {prefix or 'these methods'}", key, fields)
        yield owner, assignment._replace(key=option)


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
