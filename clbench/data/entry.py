"""One read-only view of the user's files, whether on disk or inside an archive."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from clbench.core.errors import UsageError
from clbench.core.names import folded
from clbench.data.limits import FILES
from clbench.data.pickles import load_arrays

_LITTER = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "thumbs.db",
    "desktop.ini",
    "lost+found",
}


def is_litter(name: str) -> bool:
    """Hidden, or left behind by an operating system."""
    return name.startswith(".") or name.lower() in _LITTER


@contextmanager
def reading(subject: object) -> Iterator[None]:
    """Blame `subject` for any error in the block: parsers raise every kind on damaged input."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, KeyError):
            cause = f"it has no {cause}"
        raise UsageError(f"cannot read {subject}: {cause.rstrip('.')}.") from None


class Entry:
    """A file or a folder. Hidden files are left out, and names match in any letter case."""

    def __init__(
        self, location: str, opener: Callable[[], IO[bytes]] | None = None, position: int = 0
    ) -> None:
        self.location = location
        self.name = location.replace(os.sep, "/").rpartition("/")[2]
        self.is_folder = opener is None
        self.position = position  # a compressed archive is only quick to read from front to back
        self._opener = opener

    def __str__(self) -> str:
        return self.location

    @cached_property
    def children(self) -> list["Entry"]:
        return []

    @property
    def folders(self) -> list["Entry"]:
        return [child for child in self.children if child.is_folder]

    def files(self) -> Iterator["Entry"]:
        """The files at every depth."""
        for child in self.children:
            yield from child.files() if child.is_folder else [child]

    def file(self, *names: str) -> "Entry | None":
        """The file here that has one of `names`."""
        return self._named(names, folder=False)

    def folder(self, *names: str) -> "Entry | None":
        return self._named(names, folder=True)

    def require(self, *names: str) -> "Entry":
        """As `file`, for one that a recognised layout must have."""
        if found := self.file(*names):
            return found
        raise UsageError(f"{self} lacks the file {names[0]}.")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Any error in the block becomes a UsageError that names this file."""
        with reading(self), self.stream() as stream:
            yield stream

    @contextmanager
    def unpickled(self) -> Iterator[Any]:
        """As `open`, for a pickle of arrays and plain containers. No code in it is run."""
        with self.open() as stream:
            yield load_arrays(stream)

    def stream(self) -> IO[bytes]:
        if self._opener is None:
            raise UsageError(f"{self} is a folder.")
        return self._opener()

    def _named(self, names: tuple[str, ...], folder: bool) -> "Entry | None":
        matches = (self._index.get((folded(name), folder)) for name in names)
        return next(filter(None, matches), None)

    @cached_property
    def _index(self) -> dict[tuple[str, bool], "Entry"]:
        return {(folded(child.name), child.is_folder): child for child in self.children}


class DiskFolder(Entry):
    @cached_property
    def children(self) -> list[Entry]:
        found: list[Entry] = []
        with reading(self), os.scandir(self.location) as items:
            for item in items:
                FILES.enforce(len(found), self)
                if is_litter(item.name):
                    continue
                if not item.is_dir():
                    found.append(disk_file(item.path))
                elif not (item.is_symlink() and self._is_inside(item.path)):
                    found.append(DiskFolder(item.path))
        return sorted(found, key=lambda child: child.name)

    def _is_inside(self, link: str) -> bool:
        return Path(self.location).resolve().is_relative_to(Path(link).resolve())


def disk_file(location: str) -> Entry:
    return Entry(location, lambda: Path(location).open("rb"))
