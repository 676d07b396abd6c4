"""Finding the splits and classes in a folder of images, and naming what that leaves out."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable

from clbench.core.errors import UsageError, log
from clbench.core.names import SPLITS, folded
from clbench.core.text import some
from clbench.data.entry import Entry
from clbench.data.pictures import image_files, is_image

Classes = dict[Entry, list[Entry]]  # each class's folder, and its images


def split_folders(root: Entry) -> dict[str, Entry]:
    """The folders of "train", "val" and "test", under any of their names."""
    return {SPLITS[name]: f for f in root.folders if (name := f.name.lower()) in SPLITS}


def classes_in(parent: Entry, is_class: Callable[[str], bool] = lambda name: True) -> Classes:
    folders = (folder for folder in parent.folders if is_class(folder.name))
    return {folder: files for folder in folders if (files := image_files(folder))}


def labelled(classes: Classes) -> list[tuple[str, Entry]]:
    return [(folder.name, file) for folder, files in classes.items() for file in files]


def scan(root: Entry) -> dict[str, Classes]:
    """A user's own folder: the classes of "train" and "test" or, with no test split, of "all"."""
    root = _unwrapped(root)
    _require_distinct(root)
    parents = {split: _unwrapped(folder) for split, folder in split_folders(root).items()}
    train = parents.get("train")
    if train is None or not _holds_classes(train):  # "train" can be a class of vehicles
        if len(parents) > 1 or any(map(_holds_classes, parents.values())):
            raise UsageError(f"{root} has splits, but no images in train/CLASS/ folders.")
        _refuse_misnamed_splits(root)
        return _unsplit(root)
    training = _classes(train)
    candidates = filter(None, map(parents.get, ("test", "val")))
    test = next((folder for folder in candidates if _is_labelled(folder, training)), None)
    if test is None:
        return _unsplit(train)
    testing = _classes(test)
    _require_same_classes({train: training, test: testing})
    require_enough(train, _counts(training), least=2)
    return {"train": training, "test": testing}


def explain(root: Entry, splits: dict[str, Classes]) -> None:
    """Say which files `splits` leave out, and which folders they merge."""
    classes = {folder: files for split in splits.values() for folder, files in split.items()}
    used = {file for files in classes.values() for file in files}
    in_classes = {file for folder in classes for file in folder.files()}

    def short(location: str) -> str:
        return os.path.relpath(location, f"{root}{os.sep}..")

    def places(files: Iterable[Entry]) -> str:
        counts = Counter(map(_parent, files))
        return some(f"{short(place)} ({count:,})" for place, count in counts.items())

    for left_out, kind in (
        ([f for f in image_files(root) if f not in used], "images outside the classes in use"),
        (
            [f for f in root.files() if f not in in_classes and not is_image(f)],
            "other files outside the classes",
        ),
        ([f for c in classes for f in c.files() if f not in used], "files with no image suffix"),
    ):
        if left_out:
            log.warning("Left out %s: %s", kind, places(left_out))
    merged = [folder for folder, files in classes.items() if len({*map(_parent, files)}) > 1]
    if merged:
        log.warning(
            "Each of these is one class, whatever its subfolders: %s. If those are the classes, "
            "give --dataset the folder that holds them.",
            some(short(folder.location) for folder in merged),
        )


def _parent(file: Entry) -> str:
    return file.location.rpartition(os.sep)[0]


def _unsplit(parent: Entry) -> dict[str, Classes]:
    classes = _classes(parent)
    require_enough(parent, _counts(classes), least=3)
    return {"all": classes}


def _classes(parent: Entry) -> Classes:
    if empty := [folder.name for folder in parent.folders if not any(folder.files())]:
        raise UsageError(f"{parent} has empty classes: {some(empty)}.")
    _require_distinct(parent)
    return classes_in(parent)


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


def _require_distinct(parent: Entry) -> None:
    for folder in parent.folders:
        if (twin := parent.folder(folder.name)) is not folder:
            raise UsageError(f"{folder} and {twin} differ only in letter case. Merge them.")


def _holds_classes(folder: Entry) -> bool:
    return any(map(image_files, folder.folders))


def _is_labelled(split: Entry, training: Classes) -> bool:
    """Competitions put their unlabelled images in test/, or in one folder within it."""
    holders = [folder for folder in split.folders if image_files(folder)]
    return len(holders) > 1 or any(split.folder(folder.name) for folder in training)


def _require_same_classes(splits: dict[Entry, Classes]) -> None:
    differences = []
    for split, other in zip(splits, reversed(splits), strict=True):
        known = {folded(folder.name) for folder in splits[other]}
        if extra := [folder.name for folder in splits[split] if folded(folder.name) not in known]:
            differences.append(f"only {split} has images of {some(extra)}")
    if differences:
        raise UsageError(f"the splits' classes differ: {'; '.join(differences)}.")


def _counts(classes: Classes) -> dict[str, int]:
    return {folder.name: len(files) for folder, files in classes.items()}


def require_enough(subject: object, images: dict[str, int], least: int) -> None:
    """Each class needs an image to train on, one to validate on and one to test on."""
    if len(images) < 2:
        found = some(images) or "none"
        raise UsageError(f"{subject} needs at least two classes, and has {found}.")
    if few := [f"{name} ({count})" for name, count in images.items() if count < least]:
        raise UsageError(f"{subject} has classes with fewer than {least} images: {some(few)}.")
