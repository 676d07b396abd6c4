"""A user's own image files, whether folders or a list give their classes."""

import os
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from clbench.core.errors import UsageError, log
from clbench.core.files import safe_name
from clbench.core.settings import option
from clbench.data.canonical import Copy
from clbench.data.classes import ClassOptions
from clbench.data.depth import Deep, Scale, common_scale
from clbench.data.entry import Entry, reading
from clbench.data.limits import BYTES, FILES
from clbench.data.own import OwnBenchmark, OwnSource
from clbench.data.pictures import Pixels, deep_images, read_images

Splits = Mapping[str, Sequence[tuple[str, Entry]]]  # each file, with the name of its class


class FileOptions(ClassOptions):
    image_size: int = option(32, "Images are resized to a square of this side.", ge=16, le=1024)
    centre_crop: bool = option(
        False, "Keep their proportions, and cut that square from the centre."
    )


class FileBenchmark(OwnBenchmark[FileOptions]):
    Options = FileOptions
    path: Path

    def prepare(self, paths: Sequence[Path] = ()) -> None:
        if paths:
            raise UsageError(f"{self.path} is data of your own, so leave out --from.")
        super().prepare()


class FileSource(OwnSource):
    """Until it is told its files, it can only read the copies in the cache."""

    stamp = "2"  # raise it when the same files would give other examples

    def __init__(self, path: Path, options: FileOptions) -> None:
        size, self.centre_crop = options.image_size, options.centre_crop
        form = f"{size}-cropped" if self.centre_crop else size
        self.name = f"folders/{safe_name(path.name)}-{form}-{digest(str(path))[:12]}"
        self.title = path.name
        self.shape = (3, size, size)

    def describe(self, class_names: Sequence[str], splits: Splits) -> None:
        self.class_names, self.class_count = tuple(class_names), len(class_names)
        self._labelled = splits
        self._files = [file for files in splits.values() for _, file in files]
        size = self.shape[1]
        FILES.enforce(len(self._files), self.title)
        BYTES.enforce(len(self._files) * 3 * size**2, f"{self.title}, at an image size of {size},")
        self.revision = digest("\n".join(map(_state, self._files)))

    def bundled(self) -> Copy:
        log.info("Resizing to %d×%d, which --set data.image_size changes.", *self.shape[1:])
        return {
            split: read_images(files, 3, self.shape[1:], self._eight_bit, self.centre_crop)
            for split, files in self._labelled.items()
        }

    def _eight_bit(self, values: Deep) -> Pixels:
        # Found when the first 16-bit image is met, so that other data is read only once.
        self.scale = self.scale or common_scale(deep_images(self._files), self.title)[:]
        return Scale(*self.scale).apply(values)


def _state(file: Entry) -> str:
    """Changes when the file does, without reading it."""
    with reading(file):
        status = os.stat(file.location)  # noqa: PTH116 (a Path for each file doubles the time)
    return f"{file.location} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def digest(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()
