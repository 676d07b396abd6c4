"""Importing a user's own file, and hashing a plugin's code so that an edit makes a new run."""

import linecache
import re
import signal
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import CodeType, ModuleType

from clbench.errors import UsageError, describe

OWN_PACKAGES = {"clbench", "clbench_methods", "clbench_datasets"}
_INTERRUPTED = (128 + signal.SIGINT, 128 + signal.SIGTERM)


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Turn whatever a plugin raises as it loads into a message, a call of `sys.exit` included."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code in _INTERRUPTED:
            raise
        raise UsageError(f"{subject}: {describe(error)}") from error


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"there is no file {path}.")
    with blaming(f"cannot load {path}"):
        return _execute(path, path.read_bytes())


@cache
def _execute(path: Path, source: bytes) -> ModuleType:
    """Once for each content. Python's bytecode cache would miss an edit within the same second."""
    module = ModuleType(f"clbench_plugin_{sha256(bytes(path) + source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # pydantic and dataclasses look their module up
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import the files beside it
    linecache.checkcache(str(path))  # an error must quote today's line
    exec(compile(source, path, "exec"), vars(module))
    return module


def source_hash(*classes: type) -> str | None:
    """A hash of all the code behind these classes that is not clbench's, or None if it all is."""
    sources = {
        source
        for ancestor in {ancestor for cls in classes for ancestor in cls.__mro__}
        if ancestor.__module__.partition(".")[0] not in OWN_PACKAGES | sys.stdlib_module_names
        for source in _sources(ancestor)
    }
    return sha256("".join(sorted(sources)).encode()).hexdigest()[:16] if sources else None


def _sources(cls: type) -> list[str]:
    top = sys.modules.get(cls.__module__.partition(".")[0])
    if top and (hasattr(top, "__path__") or Path(getattr(top, "__file__", None) or "").is_file()):
        return list(_texts(top).values())
    # Defined in a notebook.
    return [f"{name} {_definition(member)}" for name, member in vars(cls).items()]


def _texts(top: ModuleType) -> dict[Path, str]:
    """The whole of a package, or a lone module with all that it imports from its own folder."""
    if hasattr(top, "__path__"):
        files = [file for folder in top.__path__ for file in Path(folder).rglob("*.py")]
        return {file: _text(file, top) for file in files}
    own = Path(str(top.__file__))
    texts = {own: _text(own, top)}
    if own.is_relative_to(sysconfig.get_path("purelib")):  # its neighbours are other libraries
        return texts
    unread = [own]
    while unread:
        for name in _imported_names(texts[unread.pop()]) - OWN_PACKAGES:
            for file in {own.with_name(f"{name}.py"), *own.with_name(name).rglob("*.py")}:
                if file.is_file() and file not in texts:
                    texts[file] = _text(file, None)
                    unread.append(file)
    return texts


@cache
def _text(file: Path, module: ModuleType | None) -> str:
    """Read once for each import, since a later edit does not change the code that runs."""
    return file.read_text(encoding="utf-8-sig", errors="replace")


def _imported_names(source: str) -> set[str]:
    """Read from the text, so that a constant counts, and so does an import within a function."""
    statements = re.findall(r"(?m)^\s*(?:from\s+(\w+)|import\s+([\w., ]+))", source)
    return set(re.findall(r"\w+", " ".join(map("".join, statements))))


def _definition(member: object) -> str:
    if isinstance(code := getattr(member, "__code__", member), CodeType):
        return f"{code.co_code!r} {code.co_names} {[_definition(c) for c in code.co_consts]}"
    if hasattr(member, "model_fields"):
        return repr({name: field.default for name, field in member.model_fields.items()})
    return repr(member) if isinstance(member, str | int | float) else ""
