"""A user's own folder of images as a benchmark."""

import os
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from clbench.core.errors import UsageError, log
from clbench.core.files import safe_name
from clbench.core.names import natural_order
from clbench.core.settings import option
from clbench.data import layout
from clbench.data.canonical import Copy
from clbench.data.classes import ClassOptions
from clbench.data.depth import Deep, Scale, common_scale
from clbench.data.entry import DiskFolder, Entry, reading
from clbench.data.limits import BYTES, FILES
from clbench.data.own import OwnBenchmark, OwnSource
from clbench.data.pictures import Pixels, deep_images, read_images
from clbench.data.source import Source


class FolderOptions(ClassOptions):
    image_size: int = option(32, "Images are resized to a square of this side.", ge=16, le=1024)


class FolderBenchmark(OwnBenchmark[FolderOptions]):
    Options = FolderOptions
    path: Path

    @cached_property
    def sources(self) -> Sequence[Source]:  # type: ignore[override]
        return (_FolderSource(self.path, self.options.image_size),)

    def use_copy(self, fingerprint: str) -> bool:
        # The folder may hold other classes by now, so the copy has to describe itself.
        source = _CachedFolder(self.path, self.options.image_size)
        self.sources = (source,)
        if not super().use_copy(fingerprint):
            del self.sources
            return False
        source.class_names = self._data(source).class_names
        source.class_count = len(source.class_names)
        return True

    def prepare(self, paths: Sequence[Path] = ()) -> None:
        if paths:
            raise UsageError(f"{self.path} is a folder of your own, so leave out --from.")
        super().prepare()


def image_folder(path: Path) -> type[FolderBenchmark]:
    """The benchmark of `train/CLASS/*` with `test/` or `val/`, or of `CLASS/*` alone."""
    folder = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps a link's name)
    if not folder.is_dir():
        raise UsageError(f"{path} is not a folder. Your own images must be unpacked.")

    class ImageFolder(FolderBenchmark):
        """A folder of your own images."""

        name = folder.name
        path = folder.resolve()

    return ImageFolder


class _CachedFolder(OwnSource):
    stamp = "2"  # raise it when the same files would give other examples

    def __init__(self, path: Path, size: int) -> None:
        self.name = f"folders/{safe_name(path.name)}-{size}-{_digest(str(path))[:12]}"
        self.title = path.name
        self.shape = (3, size, size)


class _FolderSource(_CachedFolder):
    def __init__(self, path: Path, size: int) -> None:
        super().__init__(path, size)
        self._root = DiskFolder(str(path))
        self._splits = layout.scan(self._root)
        classes = next(iter(self._splits.values()))
        self.class_names = tuple(sorted((folder.name for folder in classes), key=natural_order))
        self.class_count = len(classes)
        self._files = [
            file for split in self._splits.values() for files in split.values() for file in files
        ]
        FILES.enforce(len(self._files), path)
        BYTES.enforce(len(self._files) * 3 * size**2, f"{path}, at an image size of {size},")
        self.revision = _digest("\n".join(map(_state, self._files)))

    def bundled(self) -> Copy:
        layout.explain(self._root, self._splits)
        log.info("Resizing to %d×%d, which --set data.image_size changes.", *self.shape[1:])
        return {
            split: read_images(layout.labelled(classes), 3, self.shape[1:], self._eight_bit)
            for split, classes in self._splits.items()
        }

    def _eight_bit(self, values: Deep) -> Pixels:
        return self._scale.apply(values)

    @cached_property
    def _scale(self) -> Scale:
        """Found when the first 16-bit image is met, so that other folders are read only once."""
        return common_scale(deep_images(self._files), self.title)


def _state(file: Entry) -> str:
    """Changes when the file does, without reading it."""
    with reading(file):
        status = os.stat(file.location)  # noqa: PTH116 (a Path for each file doubles the time)
    return f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()
