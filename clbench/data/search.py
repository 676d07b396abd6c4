"""Walking the places where a dataset may lie, below the paths that a user names."""

import tarfile
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from clbench.core.errors import UsageError, log
from clbench.core.names import spelling
from clbench.data.archives import SUFFIXES, as_folder
from clbench.data.entry import DiskFolder, Entry, disk_file, reading
from clbench.data.limits import FILES

_DEPTH = 4


class Search(ExitStack):
    """Folders, nearest first; then archives, those whose name holds one of `hints` first."""

    def __init__(self, paths: Sequence[Path], hints: Sequence[str]) -> None:
        super().__init__()
        self.paths, self.hints = [Path(path).expanduser().absolute() for path in paths], hints
        self.unreadable: list[UsageError] = []  # met on the way, and perhaps unrelated

    def __iter__(self) -> Iterator[Entry]:
        folders = deque(map(self._start, self.paths))
        archives: list[tuple[Entry, int]] = []
        seen = 0
        while folders or archives:
            entry, depth = folders.popleft() if folders else self._likeliest(archives)
            try:
                folder = entry if entry.is_folder else self._open(entry)
                seen += len(folder.children)
            except UsageError as error:
                self.unreadable.append(error)
                continue
            FILES.enforce(seen, f"the search, on reaching {folder},")
            yield folder
            for child in folder.children if depth < _DEPTH else ():
                if child.is_folder:
                    folders.append((child, depth + 1))
                elif child.name.lower().endswith(SUFFIXES):
                    archives.append((child, depth + 1))

    def _start(self, path: Path) -> tuple[Entry, int]:
        with reading(path):
            if path.is_dir():
                return DiskFolder(str(path)), 0
            named_so = path.name.lower().endswith(SUFFIXES)
            if path.stat() and (named_so or zipfile.is_zipfile(path) or tarfile.is_tarfile(path)):
                return self._open(disk_file(str(path))), 0
        return DiskFolder(str(path.parent)), _DEPTH  # one file of a set: the rest lie beside it

    def _open(self, archive: Entry) -> Entry:
        log.info("Looking in %s", archive)
        return as_folder(archive, self)

    def _likeliest(self, archives: list[tuple[Entry, int]]) -> tuple[Entry, int]:
        for index, (archive, _) in enumerate(archives):
            if any(spelling(hint) in spelling(archive.name) for hint in self.hints):
                return archives.pop(index)
        return archives.pop(0)
