"""Importing a user's own file, with the files beside it."""

import linecache
import sys
from functools import cache
from hashlib import sha256
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType

from clbench.core import sources
from clbench.core.errors import UsageError, blaming

_folders: set[str] = set()  # that were added to `sys.path` for such files
_helpers: set[str] = set()  # the user's modules that such files were the first to import


def import_file(path: Path) -> ModuleType:
    """The module of today's file, with today's versions of the files beside it."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}.")
    _look_beside(path)
    if sources.any_edited(_helpers):
        _forget({*_helpers})  # all of them, since the unedited may hold names from the edited
    with blaming(f"cannot load {path}"):
        module, texts = _execute(path, path.read_bytes())
        if sources.texts(module.__name__) != texts:
            _execute.cache_clear()
            module, _ = _execute(path, path.read_bytes())
    return module


def _look_beside(path: Path) -> None:
    """Let the file import those beside it, and not those of the same name beside another."""
    others = _folders - {str(path.parent)}
    sys.path[:] = [folder for folder in sys.path if folder not in others]
    if str(path.parent) not in sys.path:
        _folders.add(str(path.parent))
        sys.path.append(str(path.parent))
    sys.path += sorted(others)
    invalidate_caches()
    for name in {file.stem for file in path.parent.iterdir()} & sys.modules.keys():
        if sources.folder_of(name) in others:
            _forget(_helpers | {each for each in sys.modules if each.partition(".")[0] == name})


def _forget(modules: set[str]) -> None:
    _execute.cache_clear()
    _helpers.difference_update(modules)
    for name in modules:
        sys.modules.pop(name, None)


@cache
def _execute(path: Path, source: bytes) -> tuple[ModuleType, set[str]]:
    """Once for each content. Python's bytecode cache would miss an edit within the same second."""
    module = ModuleType(f"clbench_plugin_{sha256(bytes(path) + source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # pydantic and dataclasses look their module up
    sources.note_import(module.__name__)
    linecache.checkcache(str(path))  # an error must quote today's line
    imported = set(sys.modules)
    exec(compile(source, path, "exec"), vars(module))
    new = sys.modules.keys() - imported
    _helpers.update(name for name in new if sources.has_file(name) and not sources.is_library(name))
    return module, sources.texts(module.__name__)
