"""`clbench list`, `show` and `prepare`: looking at what is registered, and fetching its data."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clbench.api.backbone import USUAL_PRETRAINED
from clbench.core.errors import UsageError
from clbench.core.files import require_writable
from clbench.core.names import match
from clbench.core.settings import Settings
from clbench.planning import papers, registry
from clbench.planning.request import RunOptions, cache_folder
from clbench.planning.setups import setups


class Listing(NamedTuple):
    kind: str
    name: str
    origin: str
    summary: str
    scenarios: tuple[str, ...] = ()  # that a method or a dataset fits


class Setting(NamedTuple):
    key: str
    value: Any
    source: str
    meaning: str


class Description(NamedTuple):
    title: str
    citation: str
    settings: list[Setting]


def available(kind: str | None = None) -> list[Listing]:
    """The registered methods, datasets, backbones and papers, or those of one kind."""
    kinds: dict[str, registry.Registry[Any]] = {
        "methods": registry.METHODS,
        "datasets": registry.DATASETS,
        "backbones": registry.BACKBONES,
    }
    wanted = [*kinds, "papers"]
    if kind:
        wanted = [match("kind", kind, wanted, lambda plural: [plural.removesuffix("s")])]
    listings = []
    for name in [name for name in wanted if name in kinds]:
        for point in kinds[name].points:
            origin = registry.origin(point)
            try:
                prefix = f"{origin}:" if origin == registry.BUILT_IN else ""
                cls = kinds[name].get(prefix + point.name).cls
                summary, scenarios = _summary(cls), tuple(getattr(cls, "scenarios", ()))
            except UsageError as error:
                summary, scenarios = f"Unusable: {error}".splitlines()[0], ()
            listings.append(Listing(name, point.name, origin, summary, scenarios))
    for name, (origin, file) in papers.installed().items() if "papers" in wanted else ():
        try:
            paper = papers.read(file)
            summary = f"{paper.title}: {', '.join(paper.experiments)}"
        except UsageError as error:
            summary = f"Unusable: {error}"
        listings.append(Listing("papers", name, origin, summary))
    return listings


def show(method: Any, **options: Any) -> Description:
    """Every setting that a run of `method` would have, with its meaning and its source.

    The keywords are those of `run`.
    """
    request = RunOptions.load(methods=[method], **options)
    if str(method).lower() != "all":
        cls = registry.method(method).cls
        fitting = {"scenario": "task" if "task" in cls.scenarios else cls.scenarios[0]}
        fitting |= {"backbone": USUAL_PRETRAINED} if cls.freezes_backbone else {}
        free = {key: value for key, value in fitting.items() if key not in request.model_fields_set}
        request = request.model_copy(update=free)
    setup, *others = setups(request)
    if others:
        raise UsageError("show takes one method, one dataset and one value for each option.")
    values = setup.values()
    settings = [
        Setting(prefix + key, values[prefix + key], source, _meaning(type(part.options), key))
        for prefix, part in setup.parts.items()
        for key, source in part.sources.items()
    ]
    title = (
        f"{setup.method.name} on {setup.testbed.dataset.name}, protocol {request.protocol},"
        f" backbone {setup.testbed.backbone.name}, scenario {request.scenario}\n"
        f"{_summary(setup.method.cls)}"
    )
    return Description(title, setup.method.cls.citation, settings)


def prepare(
    dataset: str | Path,
    paths: str | Path | Sequence[str | Path] = (),
    *,
    data_dir: str | Path | None = None,
) -> str | None:
    """Import a dataset from `paths`, or download it. Returns its fingerprint once it is whole."""
    kind, cache = registry.dataset(dataset).cls, cache_folder(data_dir)
    benchmark = kind(kind.Options(), cache)
    listed = [paths] if isinstance(paths, str | Path) else paths
    if listed or benchmark.fingerprint() is None:
        require_writable(cache)
        benchmark.prepare([Path(path).expanduser() for path in listed])
    return benchmark.fingerprint()


def _summary(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]


def _meaning(schema: type[Settings], key: str) -> str:
    """A subclass that only changes a default keeps the description of its base."""
    fields = (getattr(base, "model_fields", {}).get(key) for base in schema.__mro__)
    return next((field.description for field in fields if field and field.description), "")
