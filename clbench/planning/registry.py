"""Finding methods, datasets and backbones by name, in entry points and in users' files."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

from clbench.api.backbone import Backbone
from clbench.api.method import Method
from clbench.core.errors import UsageError, blaming, log, unknown
from clbench.core.identity import SCENARIOS
from clbench.core.names import match, spelling
from clbench.core.provenance import code_behind
from clbench.core.results import Traits
from clbench.core.settings import Preset, Settings
from clbench.data.benchmark import Benchmark
from clbench.data.folder import image_folder
from clbench.data.image_list import SUFFIXES, image_list
from clbench.data.memory import MemoryBenchmark
from clbench.planning.plugin_files import import_file

BUILT_IN = "clbench"
T = TypeVar("T")
Reference = str | type  # a name, a path or, from Python, the class itself


@dataclass(frozen=True)
class Found(Generic[T]):
    name: str
    cls: type[T]
    reference: Reference  # finds it again in another process, from any folder
    origin: str
    code: frozenset[str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", code_behind(self.cls))

    @property
    def is_file(self) -> bool:
        return bool(re.search(r"\.py:\w+$", str(self.reference), re.IGNORECASE))


def source_hash(*plugins: Found[Any]) -> str | None:
    """None if all their code is clbench's."""
    code = sorted({part for plugin in plugins for part in plugin.code})
    return sha256("".join(code).encode()).hexdigest()[:16] if code else None


def _holds(kind: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, tuple | list) and all(isinstance(v, kind) for v in value)


_DECLARATIONS: dict[str, tuple[Callable[[object], bool], str]] = {
    "Options": (
        lambda value: isinstance(value, type) and issubclass(value, Settings),
        "a subclass of clbench.Settings or clbench.Training",
    ),
    "presets": (_holds(Preset), "a tuple of clbench.Preset, with a comma after a lone one"),
    "aliases": (_holds(str), "a tuple of names, with a comma after a lone one"),
    "traits": (lambda value: isinstance(value, Traits), "a clbench.Traits"),
    "scenarios": (
        lambda value: isinstance(value, tuple | list) and {*SCENARIOS} >= {*value} > set(),
        f"a tuple of any of {', '.join(SCENARIOS)}, with a comma after a lone one",
    ),
    "version": (lambda value: isinstance(value, int), "a whole number"),
}


class Registry(Generic[T]):
    def __init__(self, kind: str, base: type[T]) -> None:
        self.kind, self.base = kind, base

    @property
    def points(self) -> list[EntryPoint]:
        return points_of(f"clbench.{self.kind}s")

    def named(self, name: str) -> list[EntryPoint]:
        return [point for point in self.points if spelling(point.name) == spelling(name)]

    def get(self, name: str) -> Found[T]:
        """A plugin takes the name of a built-in one, which `clbench:NAME` still reaches."""
        wanted = name.removeprefix(f"{BUILT_IN}:")
        known = match(self.kind, wanted, [point.name for point in self.points], self.aliases)
        ours = [point for point in self.named(known) if origin(point) == BUILT_IN]
        theirs = [point for point in self.named(known) if origin(point) != BUILT_IN]
        if theirs and ours and wanted != name:
            return replace(self.load(ours[0]), reference=name)
        point, *others = theirs or ours
        if others:
            raise clash(self.kind, point.name, origin(point), origin(others[0]))
        return self.load(point)

    def own(self, reference: Reference | Path) -> Found[T] | None:
        """The class that the user gave, as itself or as FILE.py[:Class]. None for a name."""
        if isinstance(reference, type):
            return Found(_snake(reference), self.checked(reference), reference, repr(reference))
        if file := re.fullmatch(r"(.+\.py)(?::(\w+))?", str(reference), re.IGNORECASE):
            return self._in_file(Path(file[1]).expanduser().resolve(), file[2])
        if Path(f"{reference}.py").is_file() and not self.named(str(reference)):
            raise UsageError(
                f"unknown {self.kind} {str(reference)!r}. Did you mean {reference}.py?"
            )
        return None

    def _in_file(self, path: Path, wanted: str | None) -> Found[T]:
        module = import_file(path)
        classes = {
            name: cls
            for name, cls in vars(module).items()
            if isinstance(cls, type) and issubclass(cls, self.base)
        }
        defined = {
            cls.__name__: cls for cls in classes.values() if cls.__module__ == module.__name__
        }
        # `from_tensors` makes a class, which the file then names.
        defined |= {name: cls for name, cls in classes.items() if MemoryBenchmark in cls.__bases__}
        if not defined:
            package = "clbench.data" if self.base is Benchmark else "clbench"
            raise UsageError(f"{path} defines no subclass of {package}.{self.base.__name__}.")
        if wanted is None and len(defined) > 1:
            raise UsageError(
                f"{path} defines {', '.join(defined)}. Name one, as {path.name}:CLASS."
            )
        if wanted is not None and wanted not in defined:
            raise unknown(f"class in {path.name}", wanted, defined)
        wanted = wanted or next(iter(defined))
        cls = self.checked(defined[wanted])
        name = path.stem.lower() if len(defined) == 1 else _snake(cls)
        return Found(name, cls, f"{path}:{wanted}", str(path))

    def aliases(self, name: str) -> list[str]:
        with suppress(UsageError):
            found = [self.load(point).cls for point in self.named(name)]
            return [alias for cls in found for alias in getattr(cls, "aliases", ())]
        return []

    def all(self) -> Iterator[Found[T]]:
        for name in {spelling(point.name): point.name for point in self.points}.values():
            try:
                yield self.get(name)
            except UsageError as error:
                log.warning("Skipped: %s", error)

    def load(self, point: EntryPoint) -> Found[T]:
        with blaming(f"the {self.kind} {point.name} from {origin(point)} is broken"):
            cls = self.checked(point.load())
        return Found(point.name.lower(), cls, point.name, origin(point))

    def checked(self, cls: object) -> type[T]:
        if not (isinstance(cls, type) and issubclass(cls, self.base)):
            raise UsageError(f"{cls!r} is not a subclass of {self.base.__name__}.")
        for name, (is_right, form) in _DECLARATIONS.items():
            if hasattr(self.base, name) and not is_right(getattr(cls, name)):
                raise UsageError(f"{cls.__name__}.{name} must be {form}.")
        return cls


METHODS = Registry("method", Method)
DATASETS = Registry("dataset", Benchmark)
BACKBONES = Registry("backbone", Backbone)


def method(reference: Reference | Path) -> Found[Method]:
    if found := METHODS.own(reference):
        require_free_name(found.name, found.origin, found.cls)
        return found
    return METHODS.get(str(reference))


def require_free_name(name: str, source: str, cls: type | None = None) -> None:
    """Refuse a name that `--set` or `--methods` would read as another plugin's.

    A built-in's is free: the hash of the user's code keeps the runs of the two apart.
    """
    if spelling(name) in ("all", "data", "backbone"):
        raise UsageError(f"a method cannot be called {name!r}: the word has another use.")
    for point in METHODS.named(name):
        if origin(point) != BUILT_IN and (cls is None or METHODS.load(point).cls is not cls):
            raise clash("method", name, origin(point), source)


def built_in(name: str) -> str:
    """A reference that reaches clbench's own method of this name, if it has one."""
    return f"{BUILT_IN}:{name}" if BUILT_IN in map(origin, METHODS.named(name)) else name


def dataset(reference: Reference | Path) -> Found[Benchmark[Any]]:
    """A registered name wins over a folder of that name, which `./NAME` reaches."""
    is_folder = not isinstance(reference, type) and Path(reference).expanduser().is_dir()
    if not is_folder and (found := DATASETS.own(reference)):
        return replace(found, name=getattr(found.cls, "name", found.name))
    assert not isinstance(reference, type)
    path = Path(reference).expanduser()
    if not is_folder and path.suffix.lower() in SUFFIXES:
        path = Path(os.path.abspath(path))  # noqa: PTH100 (its images are beside a link to it)
        return Found(path.stem, image_list(path), str(path), str(path))
    if isinstance(reference, str) and path.name == reference:
        try:
            return DATASETS.get(reference)
        except UsageError:
            if DATASETS.named(reference) or not path.exists():
                raise
    path = path.resolve()
    return Found(path.name, image_folder(path), str(path), str(path))


def backbone(reference: Reference | Path) -> Found[Backbone]:
    if found := BACKBONES.own(reference):
        return found
    family, _, variant = str(reference).partition("/")
    found = BACKBONES.get(family)
    if found.cls.family != bool(variant):
        form = f"{found.name}/NAME" if found.cls.family else found.name
        raise UsageError(f"write the backbone {reference!r} as {form}.")
    name = f"{found.name}/{variant.lower()}".rstrip("/")
    return Found(name, found.cls, name, found.origin)


def clash(kind: str, name: str, first: str, second: str) -> UsageError:
    return UsageError(f"two {kind}s are called {name}: from {first} and from {second}. Rename one.")


@cache
def origin(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


@cache
def points_of(group: str) -> list[EntryPoint]:
    return sorted(entry_points(group=group), key=lambda point: point.name)


def _snake(cls: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
