"""Finding the user's code behind a run, so that an edit makes a new run.

Code in a file counts by its text. Code with no file, as in a notebook, counts by its objects, and
so does a class that a function made from its arguments.
"""

import dis
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from clbench.core import sources
from clbench.core.errors import UsageError

# A library's object of one of these kinds is the user's data, unlike a logger or an open file.
_RECORDS = {"Namespace", "SimpleNamespace", "BaseModel", "Preset", "Module"}

_texts_at_definition: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()


class Plugin:
    """The base of methods, benchmarks and backbones. It reads their files before any edit."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if sources.is_ours(cls.__module__):
            return
        if not _is_made_by_a_function(cls):
            sources.note_import(cls.__module__)
        with suppress(UsageError):  # which `code_behind` raises again, if the class is ever run
            _texts_at_definition[cls] = sources.texts(cls.__module__, installed_too=True)


def code_behind(cls: type) -> frozenset[str]:
    """All the code that a class would run now, other than clbench's and libraries'."""
    parts: set[str] = set()
    for ancestor in cls.__mro__:
        if sources.is_ours(ancestor.__module__):
            continue
        # These two differ once a module has been reloaded, and the class may run code of each.
        parts |= _texts_at_definition.get(ancestor, set())
        parts |= sources.texts(ancestor.__module__, installed_too=True)
        if not _is_told_by_its_file(ancestor):
            parts.add(_describe(ancestor, parts, {}))
    return frozenset(parts)


def files_behind(cls: type) -> dict[str, str]:
    """That code's files, by their paths within one folder. Code from a notebook has none."""
    modules = [each.__module__ for each in cls.__mro__ if not sources.is_ours(each.__module__)]
    return dict(pair for name in modules for pair in sources.named_texts(name, installed_too=True))


def _describe(value: Any, texts: set[str], seen: dict[int, object]) -> str:
    """Text that changes when `value` would behave otherwise. Files that it uses join `texts`."""
    if value is None or isinstance(value, str | bytes | int | float | complex | range | Path):
        return repr(value)
    if isinstance(value, ModuleType):
        texts |= sources.texts(value.__name__)
        return value.__name__
    if isinstance(value, type | FunctionType):
        texts |= sources.texts(value.__module__ or "builtins")
        if _is_told_by_its_file(value):
            return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, set | frozenset):
        return " ".join(sorted(_describe(item, texts, seen) for item in value))
    if isinstance(value, tuple):
        return f"({' '.join(_describe(item, texts, seen) for item in value)})"
    if id(value) in seen:
        return "again"
    seen[id(value)] = value  # held, so that no other object takes its id
    return _describe(_contents(value), texts, seen)


def _contents(value: Any) -> tuple[Any, ...]:
    """What decides an object's behaviour, as simpler objects."""
    match value:
        case list():
            return tuple(value)
        case Mapping():
            return tuple(value.items())
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case FunctionType():
            return value.__code__, value.__defaults__, value.__kwdefaults__, _outside(value)
        case type() if hasattr(value, "model_fields"):
            defaults = {name: field.default for name, field in value.model_fields.items()}
            own = [m for m in vars(value).values() if isinstance(m, FunctionType | property)]
            return value.__bases__, defaults, own
        case type():
            return value.__bases__, {k: v for k, v in vars(value).items() if k != "__firstlineno__"}
        case property():
            return (value.fget,)
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
    kind = type(value)
    if hasattr(kind, "tolist"):  # a tensor or an array
        return (sha256(repr(value.tolist()).encode()).digest(),)
    is_record = is_dataclass(kind) or any(base.__name__ in _RECORDS for base in kind.__mro__)
    if is_record or not sources.is_library(kind.__module__):
        return kind, getattr(value, "__dict__", None)
    return kind, getattr(value, "__name__", None), getattr(value, "__wrapped__", None)


def _outside(function: FunctionType) -> list[Any]:
    """What a function reads from around it: its closure and, with no file, its globals."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    if not sources.has_file(function.__globals__.get("__name__")):
        for code in sources.nested(function.__code__):
            reads = (step for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
            values += [function.__globals__.get(step.argval) for step in reads]
    return values


def _is_told_by_its_file(value: type | FunctionType) -> bool:
    if isinstance(value, type) and sources.is_library(value.__module__):
        return True
    has_text = sources.has_file(value.__module__) or sources.is_ours(value.__module__)
    return has_text and not _is_made_by_a_function(value)


def _is_made_by_a_function(value: type | FunctionType) -> bool:
    return "<locals>" in value.__qualname__
