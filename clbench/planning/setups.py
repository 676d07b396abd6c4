"""Resolving a request into setups: each one method on one benchmark and backbone."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from clbench.api.backbone import USUAL_PRETRAINED, Backbone, Outline, Shape
from clbench.api.method import Method
from clbench.core.errors import UsageError, blaming, log, unknown
from clbench.core.identity import chosen_tasks, grouped, spelled
from clbench.core.names import match, spelling
from clbench.core.settings import Assignment, Resolved, Settings, listed, resolve, takes
from clbench.data.benchmark import Benchmark
from clbench.planning import defaults, registry
from clbench.planning.registry import Found
from clbench.planning.request import FROM_FILE, RunOptions, cache_folder

DATA, BACKBONE = "data", "backbone"
_UNTRAINED = "a backbone that is not pretrained"


@dataclass(frozen=True, eq=False)
class Testbed:
    """The data and the network, which the methods of a table share."""

    dataset: Found[Benchmark[Any]]
    backbone: Found[Backbone]
    data_options: Resolved[Settings]
    backbone_options: Resolved[Settings]
    benchmark: Benchmark[Any]
    outline: Outline

    @property
    def is_frozen(self) -> bool:
        return bool(dict(self.backbone_options.options)["frozen"])


@dataclass(eq=False)
class Setup:
    request: RunOptions
    testbed: Testbed
    method: Found[Method]
    assignments: Sequence[Assignment]  # the presets' and the user's, for the method
    is_named: bool = True  # False if it only came with `--methods all`

    def __post_init__(self) -> None:
        self.options = defaults.method_options(
            self.method.cls.Options,
            self.assignments,
            self.method.name,
            self.testbed.benchmark,
            self.request.scenario,
        )

    @property
    def parts(self) -> dict[str, Resolved[Settings]]:
        """By how their keys start in `--set`."""
        data, network = self.testbed.data_options, self.testbed.backbone_options
        return {"": self.options, f"{DATA}.": data, f"{BACKBONE}.": network}

    @property
    def plugins(self) -> tuple[Found[Any], ...]:
        return self.method, self.testbed.dataset, self.testbed.backbone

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


def setups(request: RunOptions, *, skip_misfits: bool = False) -> list[Setup]:
    """Every method on every dataset, once for each combination of the values that are listed.

    A method that does not fit the scenario is refused if it was named, and else left out with a
    warning. With `skip_misfits`, it is left out silently.
    """
    asked = [None if _is_all(each) else registry.method(each) for each in request.methods]
    named = {spelling(method.name) for method in asked if method}
    methods = _distinct("method", _with_all(asked, named))
    datasets = _distinct("dataset", map(registry.dataset, request.dataset))
    for name in request.dataset:
        is_bare = isinstance(name, str) and Path(name).name == name
        if is_bare and Path(name).is_dir() and registry.DATASETS.named(name) and not skip_misfits:
            log.warning("%s is the benchmark of that name. For your folder, give ./%s.", name, name)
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
    found, misfits = [], {}
    for testbed, method in product(testbeds, methods):
        is_named = spelling(method.name) in named
        if lack := _unfit_for(method.cls, request, testbed):
            if skip_misfits:
                continue
            if is_named:
                hint = _hint(method.cls, request.scenario, lack)
                raise UsageError(f"{method.name} does not fit {lack}.{hint}")
            misfits[method.name] = lack
            continue
        outline = testbed.outline
        if testbed.is_frozen and not method.cls.freezes_backbone:  # no weights to be gentle with
            outline = outline._replace(pretrained=False)
        presets = defaults.from_presets(method.cls, request, testbed.dataset, outline)
        for chosen in choices(method, "", spelling(method.name)):
            found.append(Setup(request, testbed, method, [*presets, *chosen], is_named))
    for lack, names in grouped(misfits, misfits.__getitem__).items():
        log.warning("Left out, since they do not fit %s: %s.", lack, ", ".join(names))
    return found


def _unfit_for(method: type[Method], request: RunOptions, testbed: Testbed) -> str | None:
    if request.scenario not in method.scenarios:
        return f"the {request.scenario} scenario"
    needs_one_chosen = method.traits.uses_chosen_task and not method.takes_several_chosen_tasks
    if needs_one_chosen and len(chosen_tasks(request.chosen_task)) > 1:
        return "several chosen tasks"
    takes_one_head = method.takes_shared_head or "domain" in method.scenarios
    if dict(testbed.backbone_options.options)["shared_head"] and not takes_one_head:
        return "a shared head"
    if method.needs_validation and not testbed.benchmark.has_validation:
        return "a run with no validation data"
    if testbed.is_frozen and not (method.takes_frozen_backbone or method.freezes_backbone):
        return "a frozen backbone"
    if method.freezes_backbone and not (testbed.outline.pretrained or testbed.is_frozen):
        return _UNTRAINED
    return None


def _hint(method: type[Method], scenario: str, lack: str) -> str:
    if scenario not in method.scenarios:
        return f" Its scenario is {' or '.join(method.scenarios)}."
    if lack == _UNTRAINED:
        return f" Try --backbone {USUAL_PRETRAINED}."
    return ""


def _testbed(
    request: RunOptions,
    dataset: Found[Benchmark[Any]],
    for_data: Sequence[Assignment],
    backbone: Found[Backbone],
    for_network: Sequence[Assignment],
) -> Testbed:
    """The defaults of the data and of the network each depend on the other."""

    def resolved(found: Found[Any], weakest: list[Assignment]) -> Resolved[Settings]:
        presets = defaults.from_presets(found.cls, request, dataset)
        given = for_data if found is dataset else for_network
        return resolve(found.cls.Options, [*weakest, *presets, *given], found.name)

    if request.scenario not in dataset.cls.scenarios:
        raise UsageError(
            f"the {request.scenario} scenario has no meaning on {dataset.name}."
            f" Choose {' or '.join(dataset.cls.scenarios)}."
        )
    cache = cache_folder(request.data_dir)
    benchmark = dataset.cls(resolved(dataset, []).options, cache)
    own = defaults.from_model(instance(backbone, resolved(backbone, []).options))
    network = resolved(backbone, own).options
    outline = _outline(backbone, network.model_dump_json(), benchmark.shape)
    data = resolved(dataset, defaults.for_data(dataset.cls, outline))
    if data.options != benchmark.options:
        benchmark = dataset.cls(data.options, cache)
    if request.fingerprint and not benchmark.use_copy(request.fingerprint):
        raise UsageError(f"{cache} has no copy of {dataset.name} with that fingerprint.")
    _require_tasks(request, dataset.name, benchmark.task_count)
    suited = defaults.for_backbone(backbone.cls, benchmark, outline, request.scenario)
    network_options = resolved(backbone, [*own, *suited])
    _require_scenario(request.scenario, dict(network_options.options), outline)
    return Testbed(dataset, backbone, data, network_options, benchmark, outline)


@cache
def _outline(backbone: Found[Backbone], options: str, shape: Shape) -> Outline:
    with blaming(f"the backbone {backbone.name}"):
        return instance(backbone, backbone.cls.Options.model_validate_json(options)).outline(shape)


def _require_scenario(scenario: str, network: Mapping[str, Any], outline: Outline) -> None:
    if scenario != "task" and outline.has_batch_norm and network["norm"] == "batch":
        raise UsageError(
            f"backbone.norm=batch is refused in the {scenario} scenario: a prediction would depend"
            " on the other images of its batch, which can tell its task."
        )
    for option, own in (("shared_head", "task"), ("future_classes", "class")):
        if network[option] and scenario != own:
            raise UsageError(f"backbone.{option} needs --scenario {own}.")


def _require_tasks(request: RunOptions, dataset: str, count: int) -> None:
    tasks = request.tasks or count
    if tasks > count:
        raise UsageError(f"--tasks {tasks} is too many: {dataset} has {count}.")
    if max(chosen_tasks(request.chosen_task)) >= tasks:
        raise UsageError(
            f"--chosen-task {spelled(request.chosen_task)} is past the end:"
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


def _is_all(reference: Any) -> bool:
    return str(reference).lower() == "all"


def _with_all(asked: Sequence[Found[Method] | None], named: set[str]) -> Iterator[Found[Method]]:
    """None stands for `all`. A method that is also named takes the place of the registered one."""
    for method in asked:
        if method:
            yield method
        else:
            yield from (m for m in registry.METHODS.all() if spelling(m.name) not in named)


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
    """A list, or text with commas, is a sweep, unless the option takes only the whole of it."""
    key, values = assignment.key, assignment.value
    if isinstance(values, str) and re.match(r"[^\[]+,", values) and not takes(schema, key, values):
        if re.search(r"\d,0\d", values):
            raise UsageError(f"{key}={values} is unclear. Commas separate the values of a sweep.")
        values = listed(values)
    if not isinstance(values, list):
        return [assignment]
    if not values:
        raise UsageError(f"the list of values for {key} is empty.")
    if takes(schema, key, values) and not any(takes(schema, key, value) for value in values):
        return [assignment._replace(value=values)]
    return [assignment._replace(value=value) for value in values]
