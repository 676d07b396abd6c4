"""Importing a user's own file, and hashing a plugin's code so that an edit makes a new run."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType

from clbench.errors import UsageError, describe

OWN_PACKAGES = {"clbench", "clbench_methods", "clbench_datasets"}


def import_file(path: Path) -> ModuleType:
    """Run the file anew. Python's bytecode cache would miss an edit within the same second."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}.")
    module = ModuleType(f"clbench_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # pydantic and dataclasses look their module up
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import the files beside it
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise UsageError(f"cannot load {path}: {describe(error)}") from error
    return module


def source_hash(*classes: type) -> str | None:
    """A hash of all the code behind these classes that is not clbench's, or None if it all is."""
    sources = {
        source
        for ancestor in {ancestor for cls in classes for ancestor in cls.__mro__}
        if ancestor.__module__.partition(".")[0] not in OWN_PACKAGES | sys.stdlib_module_names
        for source in _sources(ancestor)
    }
    return hashlib.sha256("".join(sorted(sources)).encode()).hexdigest()[:16] if sources else None


def _sources(cls: type) -> Iterator[str]:
    top = sys.modules.get(cls.__module__.partition(".")[0])
    if top and hasattr(top, "__path__"):
        files = [file for folder in top.__path__ for file in Path(folder).rglob("*.py")]
    elif top and getattr(top, "__file__", None) and Path(str(top.__file__)).is_file():
        files = list(_neighbours(top, set()))
    else:  # defined in a notebook
        files = []
        yield from (f"{name} {_definition(member)}" for name, member in vars(cls).items())
    yield from (file.read_text(encoding="utf-8", errors="replace") for file in files)


def _neighbours(module: ModuleType, seen: set[Path]) -> set[Path]:
    """A module's file, and those in the same folder that it imports from."""
    file = Path(str(module.__file__))
    seen.add(file)
    for used in filter(None, map(inspect.getmodule, vars(module).values())):
        other = Path(getattr(used, "__file__", None) or "")
        if other.parent == file.parent and other.suffix == ".py" and other not in seen:
            _neighbours(used, seen)
    return seen


def _definition(member: object) -> str:
    if isinstance(code := getattr(member, "__code__", member), CodeType):
        return f"{code.co_code!r} {code.co_names} {[_definition(c) for c in code.co_consts]}"
    if hasattr(member, "model_fields"):
        return repr({name: field.default for name, field in member.model_fields.items()})
    return repr(member) if isinstance(member, str | int | float) else ""
