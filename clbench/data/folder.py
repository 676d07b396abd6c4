"""A user's own folder of images as a benchmark."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from clbench.core.errors import UsageError
from clbench.core.names import natural_order
from clbench.data import layout
from clbench.data.canonical import Copy
from clbench.data.entry import DiskFolder
from clbench.data.own_files import FileBenchmark, FileOptions, FileSource
from clbench.data.source import Source


class FolderBenchmark(FileBenchmark):
    @cached_property
    def sources(self) -> Sequence[Source]:  # type: ignore[override]
        return (_FolderSource(self.path, self.options),)

    def use_copy(self, fingerprint: str) -> bool:
        # The folder may hold other classes by now, so the copy has to describe itself.
        source = FileSource(self.path, self.options)
        self.sources = (source,)
        if not super().use_copy(fingerprint):
            del self.sources
            return False
        source.class_names = self._data(source).class_names
        source.class_count = len(source.class_names)
        return True


def image_folder(path: Path) -> type[FolderBenchmark]:
    """The benchmark of `train/CLASS/*` with `test/` or `val/`, or of `CLASS/*` alone."""
    folder = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps a link's name)
    if not folder.is_dir():
        raise UsageError(f"{path} is not a folder. Give unpacked images, or a list as FILE.csv.")

    class ImageFolder(FolderBenchmark):
        """A folder of your own images."""

        name = folder.name
        path = folder.resolve()

    return ImageFolder


class _FolderSource(FileSource):
    def __init__(self, path: Path, options: FileOptions) -> None:
        super().__init__(path, options)
        self._root = DiskFolder(str(path))
        self._splits = layout.scan(self._root)
        classes = next(iter(self._splits.values()))
        names = sorted((folder.name for folder in classes), key=natural_order)
        self.describe(names, {split: layout.labelled(c) for split, c in self._splits.items()})

    def bundled(self) -> Copy:
        layout.explain(self._root, self._splits)
        return super().bundled()
