"""A user's own folder of images as a benchmark."""

import logging
import os
import re
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from itertools import chain
from pathlib import Path

from clbench.data.canonical import Copy
from clbench.data.entry import DiskFolder, Entry, reading
from clbench.data.limits import BYTES, FILES
from clbench.data.own import TEST_SHARE, OwnBenchmark, OwnOptions, require_enough
from clbench.data.pictures import image_files
from clbench.data.source import Source
from clbench.errors import UsageError
from clbench.files import safe_name
from clbench.names import SPLITS, folded, natural_order
from clbench.phrases import some
from clbench.settings import option

log = logging.getLogger("clbench")

_Classes = dict[Entry, list[Entry]]  # each class's folder, and its images


class FolderOptions(OwnOptions):
    image_size: int = option(32, "Images are resized to a square of this side.", ge=16, le=1024)


class FolderBenchmark(OwnBenchmark[FolderOptions]):
    Options = FolderOptions
    path: Path

    @cached_property
    def sources(self) -> Sequence[Source]:  # type: ignore[override]
        return (_FolderSource(self.path, self.options.image_size),)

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


class _FolderSource(Source):
    test_share = TEST_SHARE
    resize = True

    def __init__(self, path: Path, size: int) -> None:
        self.name = f"folders/{safe_name(path.name)}-{size}-{_digest(str(path))[:12]}"
        self.title = path.name
        self.shape = (3, size, size)
        self._passed_over: list[Entry] = []
        self._splits = self._scan(DiskFolder(str(path)))
        classes = next(iter(self._splits.values()))
        self.class_names = tuple(sorted((folder.name for folder in classes), key=natural_order))
        self.class_count = len(classes)
        files = [*chain.from_iterable(chain(*map(dict.values, self._splits.values())))]
        FILES.enforce(len(files), path)
        BYTES.enforce(len(files) * 3 * size**2, f"{path}, at an image size of {size},")
        self.stamp = _digest("\n".join(map(_state, files)))

    def bundled(self) -> Copy:
        if self._passed_over:
            log.warning(
                "These folders are not used: %s", some(sorted({*map(str, self._passed_over)}))
            )
        log.info("Resizing to %d×%d, which --set data.image_size changes.", *self.shape[1:])
        return {
            split: self.images([(c.name, file) for c, files in classes.items() for file in files])
            for split, classes in self._splits.items()
        }

    def _scan(self, root: Entry) -> dict[str, _Classes]:
        root = _unwrapped(root)
        splits = {SPLITS[n]: f for f in _distinct(root) if (n := f.name.lower()) in SPLITS}
        parents = {split: _unwrapped(folder) for split, folder in splits.items()}
        train = parents.get("train")
        if train is None or not _holds_classes(train):  # "train" can be a class of vehicles
            if len(parents) > 1 or any(map(_holds_classes, parents.values())):
                raise UsageError(f"{root} has splits, but no images in train/CLASS/ folders.")
            _refuse_misnamed_splits(root)
            return self._unsplit(root)
        training = self._classes(train)
        candidates = filter(None, map(parents.get, ("test", "val")))
        test = next((folder for folder in candidates if _is_labelled(folder, training)), None)
        used = [splits[split] for split, folder in parents.items() if folder in (train, test)]
        self._passed_over += [folder for folder in root.folders if folder not in used]
        if test is None:
            return self._unsplit(train)
        testing = self._classes(test)
        _require_same_classes({train: training, test: testing})
        require_enough(train, _counts(training), least=2)
        return {"train": training, "test": testing}

    def _unsplit(self, parent: Entry) -> dict[str, _Classes]:
        classes = self._classes(parent)
        require_enough(parent, _counts(classes), least=3)
        return {"all": classes}

    def _classes(self, parent: Entry) -> _Classes:
        if empty := [folder.name for folder in parent.folders if not any(folder.files())]:
            raise UsageError(f"{parent} has empty classes: {some(empty)}.")
        found = {folder: image_files(folder) for folder in _distinct(parent)}
        self._passed_over += [folder for folder, files in found.items() if not files]
        return {folder: files for folder, files in found.items() if files}


def _unwrapped(folder: Entry) -> Entry:
    """Past any wrapper that unpacking left, and into train/ if that is alone."""
    while len(folder.folders) == 1 and _holds_classes(folder.folders[0]):
        folder = folder.folders[0]
    return folder


def _refuse_misnamed_splits(root: Entry) -> None:
    """`training_set` and `test_set` would otherwise pass as two classes with subfolders."""
    named = [folder for folder in root.folders if re.search("train|test|val", folder.name.lower())]
    if len(named) > max(1, len(root.folders) / 2) and all(map(_holds_classes, named)):
        raise UsageError(
            f"{some(folder.name for folder in named)} in {root} look like splits, not classes. "
            "Name them train and test."
        )


def _distinct(parent: Entry) -> list[Entry]:
    for folder in parent.folders:
        if (twin := parent.folder(folder.name)) is not folder:
            raise UsageError(f"{folder} and {twin} differ only in letter case. Merge them.")
    return parent.folders


def _holds_classes(folder: Entry) -> bool:
    return any(map(image_files, folder.folders))


def _is_labelled(split: Entry, training: _Classes) -> bool:
    """Competitions put their unlabelled images in test/, or in one folder within it."""
    holders = [folder for folder in split.folders if image_files(folder)]
    return len(holders) > 1 or any(split.folder(folder.name) for folder in training)


def _require_same_classes(splits: dict[Entry, _Classes]) -> None:
    differences = []
    for split, other in zip(splits, reversed(splits), strict=True):
        known = {folded(folder.name) for folder in splits[other]}
        if extra := [folder.name for folder in splits[split] if folded(folder.name) not in known]:
            differences.append(f"only {split} has images of {some(extra)}")
    if differences:
        raise UsageError(f"the splits' classes differ: {'; '.join(differences)}.")


def _counts(classes: _Classes) -> dict[str, int]:
    return {folder.name: len(files) for folder, files in classes.items()}


def _state(file: Entry) -> str:
    """Changes when the file does, without reading it."""
    with reading(file):
        status = os.stat(file.location)  # noqa: PTH116 (a Path for each file doubles the time)
    return f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()
