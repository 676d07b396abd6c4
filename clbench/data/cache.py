"""Prepared datasets on disk: for each copy its pixels, its labels, and a manifest written last.

`manifest.json` describes the current copy. Earlier ones stay, for the runs that began on them.
The folder can hold a user's files too, so every other name that is written carries a fingerprint.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from filelock import Timeout

from clbench.core.errors import DamagedFile, UsageError, log
from clbench.core.files import file_lock, replacing, require_writable, set_aside
from clbench.core.names import natural_order
from clbench.data.canonical import Digests, Part, Prepared, digests_of
from clbench.data.entry import reading
from clbench.data.manifest import Manifest
from clbench.data.mapped import each_image, in_chunks
from clbench.data.source import Source

_CURRENT = "manifest.json"
_ANY_COPY = "[0-9a-f]" * 16


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Let one process at a time write to `folder`. Readers need no lock."""
    require_writable(folder)
    lock = file_lock(folder / ".lock", nestable=True)
    try:
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another process that is preparing %s", folder)
            held = lock.acquire()
        with held:
            yield
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}.") from None


def read(folder: Path, source: Source, manifest: Manifest | None = None) -> Prepared | None:
    """The current copy, unless it is absent or stale; or else the one that `manifest` describes.

    Raises DamagedFile unless every byte is what was imported.
    """
    if manifest is None:
        manifest = _current(folder)
        if not manifest or (manifest.stamp, manifest.revision) != (source.stamp, source.revision):
            return None
    try:
        data = _verified(folder, manifest, source)
        source.check(data)
    except UsageError as error:
        raise DamagedFile(str(error)) from None
    return data


def copies(folder: Path, source: Source) -> list[Manifest]:
    """The current copy and the earlier ones, without reading their pixels."""
    found: dict[str, Manifest] = {}

    def add(path: Path) -> None:
        with suppress(DamagedFile):
            if (manifest := Manifest.load(path)).stamp == source.stamp:
                found.setdefault(manifest.fingerprint, manifest)

    add(folder / _CURRENT)  # before listing the rest, among which an import may be putting it
    for path in sorted(folder.glob(_earlier(_ANY_COPY))):
        add(path)
    return list(found.values())


def write(folder: Path, data: Prepared, source: Source) -> None:
    try:
        earlier = _current(folder)
    except DamagedFile as damage:
        set_aside(folder / _CURRENT, damage)
        earlier = None
    for name in (*_arrays(_ANY_COPY), _earlier(_ANY_COPY), _CURRENT):
        for left_by_a_kill in folder.glob(f".{name}.{'[0-9a-f]' * 8}.partial"):
            left_by_a_kill.unlink()
    short = data.fingerprint[:16]
    pixels_file, labels_file = (folder / name for name in _arrays(short))
    rows = np.concatenate([data.train.rows, data.test.rows])
    with replacing(pixels_file) as scratch, scratch.open("wb") as stream:
        shape = (len(rows), *data.pixels.shape[1:])
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "|u1", "fortran_order": False, "shape": shape}
        )
        for chunk in in_chunks(data.pixels, rows):
            stream.write(chunk.tobytes())
    with replacing(labels_file) as scratch, scratch.open("wb") as stream:
        np.save(stream, np.concatenate([data.train.labels, data.test.labels]))
    if earlier and earlier.fingerprint != data.fingerprint:
        earlier.save(folder / _earlier(earlier.fingerprint[:16]))
    Manifest.of(data, source).save(folder / _CURRENT)


def _current(folder: Path) -> Manifest | None:
    path = folder / _CURRENT
    with reading(folder):
        if not path.exists():
            return None
    try:
        return Manifest.load(path)
    except DamagedFile:
        if any(any(folder.glob(name)) for name in _arrays(_ANY_COPY)):
            raise
    raise UsageError(
        f"{path} is not clbench's, and the cache needs its name. "
        "Choose another --data-dir, or move the file."
    )


def _verified(folder: Path, manifest: Manifest, source: Source) -> Prepared:
    pixels_file, labels_file = (folder / name for name in _arrays(manifest.fingerprint[:16]))
    channels, height, width = source.shape
    count = manifest.train.images + manifest.test.images
    pixels = _mapped(pixels_file, np.uint8, (count, height, width, channels))
    labels = np.array(_mapped(labels_file, np.int64, (count,)))
    with reading(folder):
        digests = _digests(pixels_file, labels_file, (_state(pixels_file), _state(labels_file)))
    train, test = (
        Part(rows, labels[rows], digests[rows])
        for rows in np.split(np.arange(count), [manifest.train.images])
    )
    data = Prepared(pixels, train, test, manifest.classes, manifest.scale)
    if data.fingerprint != manifest.fingerprint:
        raise DamagedFile("its pixels or labels are not those that were imported.")
    names = tuple(source.class_names or sorted(set(data.class_names), key=natural_order))
    if data.class_names != names or labels.max() >= len(names):
        raise DamagedFile(f"its class names are not those of {source.title}.")
    return data


def _mapped(file: Path, dtype: type, shape: tuple[int, ...]) -> np.memmap:
    with reading(file):
        array: np.memmap = np.load(file, mmap_mode="r")
        if array.dtype != np.dtype(dtype) or array.shape != shape:
            raise ValueError(f"it holds {array.dtype} of shape {array.shape}")
    return array


@lru_cache(maxsize=16)
def _digests(pixels_file: Path, labels_file: Path, states: object) -> Digests:
    """A command opens its data many times. Files whose `states` are the same are read once."""
    labels = np.load(labels_file)
    pixels = np.load(pixels_file, mmap_mode="r")
    return digests_of(each_image(pixels), labels)


def _state(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _arrays(copy: str) -> tuple[str, str]:
    return f"pixels-{copy}.npy", f"labels-{copy}.npy"


def _earlier(copy: str) -> str:
    return f"manifest-{copy}.json"
