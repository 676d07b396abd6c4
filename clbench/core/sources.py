"""The text of the user's modules, as it was when Python imported them."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import psutil

from clbench.core.errors import UsageError, log

_OURS = {"clbench", "clbench_methods", "clbench_datasets", *sys.stdlib_module_names}
_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
_CLOCK_SLACK_SECONDS = 2


class _Reading(NamedTuple):
    spec: object  # of the import that it belongs to. A reload makes a new one
    text: str


_readings: dict[ModuleType, _Reading] = {}


def texts(name: str, *, installed_too: bool = False) -> set[str]:
    return {text for _, text in named_texts(name, installed_too=installed_too)}


def named_texts(name: str, *, installed_too: bool = False) -> Iterator[tuple[str, str]]:
    """The whole package of the module `name`, and the user's own modules that it imports.

    Each text comes with the path under which one folder could hold them all.
    """
    first = name.partition(".")[0]
    unread, seen = [first], {first}
    while unread:
        top = unread.pop()
        for file, place, module in _files(top, installed_too=installed_too and top == first):
            text = _text_as_imported(module) if module else _read(file)
            yield file.relative_to(place.parent).as_posix(), text
            if not _is_installed(file):
                imported = {each.partition(".")[0] for each in _imports(text, module)}
                unread += imported - seen
                seen |= imported


def note_import(name: str) -> None:
    """Read a module that Python is running right now."""
    if has_file(name):
        module = sys.modules[name]
        _readings[module] = _Reading(module.__spec__, _read(_file(module)))


def any_edited(names: Iterable[str]) -> bool:
    modules = (sys.modules.get(name) for name in names)
    return any(m in _readings and _readings[m].text != _read(_file(m)) for m in modules if m)


def folder_of(name: str) -> str:
    """Where Python found an imported module or package."""
    module = sys.modules[name]
    return str(Path(next(iter(vars(module).get("__path__", ())), _file(module))).parent)


def has_file(name: str | None) -> bool:
    return name in sys.modules and _file(sys.modules[name or ""]).is_file()


def is_ours(name: str | None) -> bool:
    """Whether the module is clbench's or Python's."""
    return (name or "").partition(".")[0] in _OURS


def is_library(name: str) -> bool:
    top = name.partition(".")[0]
    return is_ours(top) or (has_file(top) and _is_installed(_file(sys.modules[top])))


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _files(top: str, installed_too: bool) -> list[tuple[Path, Path, ModuleType | None]]:
    """Each file of a package or a lone module, with that path and its module if it is imported."""
    if is_ours(top):
        return []
    if module := sys.modules.get(top):
        folders, own = vars(module).get("__path__"), vars(module).get("__file__")
    elif spec := find_spec(top):
        folders, own = spec.submodule_search_locations, spec.origin
    else:
        return []
    places = [Path(place) for place in folders or [own] if place]
    files = [
        (file, place)
        for place in places
        if installed_too or not _is_installed(place)
        for file in (place.rglob("*.py") if folders else [place])
        if file.suffix.lower() == ".py" and file.is_file()
    ]
    if not files:
        return []
    loaded = {_file(m): m for name, m in sys.modules.copy().items() if name.startswith(top)}
    return [(file, place, loaded.get(file)) for file, place in files]


def _imports(text: str, module: ModuleType | None) -> set[str]:
    """Those in the text, even within a function, and those that the module made by other means."""
    members = [*vars(module).values()] if module else []
    return {m.__name__ for m in members if isinstance(m, ModuleType)} | _written_imports(text)


@cache
def _written_imports(text: str) -> frozenset[str]:
    names: set[str] = set()
    with suppress(SyntaxError, ValueError):  # a stray file in a package, which nothing imports
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return frozenset(names)


def _text_as_imported(module: ModuleType) -> str:
    file, reading = _file(module), _readings.get(module)
    text = _read(file)
    if reading is None or reading.spec is not module.__spec__:
        if not _was_imported_from(module, text):
            raise UsageError(f"{file} was edited after Python imported it. Reload it, or restart.")
        reading = _readings[module] = _Reading(module.__spec__, text)
    if reading.text != text:
        _warn_of_edit(file, text)
    return reading.text


@cache
def _warn_of_edit(file: Path, text: str) -> None:
    log.warning("%s was edited after Python imported it. Reload it to run the new code.", file)


def _was_imported_from(module: ModuleType, text: str) -> bool:
    """Python keeps no source, so compare the module's functions and constants with the text's."""
    if type(vars(module).get("__loader__")) is not SourceFileLoader:  # it may rewrite the code
        return True
    if _file(module).stat().st_mtime < psutil.Process().create_time() - _CLOCK_SLACK_SECONDS:
        return True
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return False
    written = set(nested(compile(tree, _file(module), "exec", dont_inherit=True)))
    members = [*vars(module).values()]
    members += [inner for cls in members if isinstance(cls, type) for inner in vars(cls).values()]
    running = [member.__code__ for member in members if isinstance(member, FunctionType)]
    if any(code.co_filename == module.__file__ and code not in written for code in running):
        return False
    return all(vars(module).get(name, value) == value for name, value in _constants(tree))


def _constants(tree: ast.Module) -> Iterator[tuple[str, object]]:
    """The names that a module assigns once, to a plain value."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    assigned = [node.id for node in names if isinstance(node.ctx, ast.Store)]
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(value)
            ) if assigned.count(name) == 1:
                yield name, value


def _file(module: ModuleType) -> Path:
    return Path(vars(module).get("__file__") or "")


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""


@cache
def _is_installed(path: Path) -> bool:
    path = path.resolve()
    # A cluster's modules put the libraries of other environments on the path.
    in_another = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_another or any(path.is_relative_to(Path(folder).resolve()) for folder in _LIBRARIES)
