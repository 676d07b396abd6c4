"""A prepared dataset on disk: its pixels, its labels, and a manifest that is written last."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from clbench.data.canonical import Part, Prepared
from clbench.data.mapped import in_chunks
from clbench.errors import DamagedFile, UsageError
from clbench.files import replacing, require_format, require_writable, write_text

log = logging.getLogger("clbench")

FORMAT = 1
_MANIFEST = "manifest.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Let one process at a time write to `folder`. Readers need no lock."""
    require_writable(folder)
    lock = FileLock(folder / ".lock", is_singleton=True)  # so that one process can nest it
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


def read(folder: Path, stamp: str) -> Prepared | None:
    """None unless `folder` holds a whole dataset that was written with this `stamp`."""
    path = folder / _MANIFEST
    try:
        if not path.exists():
            return None
        manifest = json.loads(path.read_bytes())
        require_format(path, manifest["format"], FORMAT)
        if manifest["stamp"] != stamp:
            return None
        pixels_file, labels_file = _arrays(folder, manifest["fingerprint"])
        pixels, labels = np.load(pixels_file, mmap_mode="r"), np.load(labels_file)
        train, test = np.split(np.arange(len(pixels)), [manifest["train"]["images"]])
        return Prepared(
            pixels,
            Part(train, labels[train], manifest["train"]["fingerprint"]),
            Part(test, labels[test], manifest["test"]["fingerprint"]),
            tuple(manifest["classes"]),
        )
    except (OSError, EOFError, ValueError, LookupError, TypeError, DamagedFile) as error:
        log.warning("The cache %s is damaged (%s), and must be prepared again.", folder, error)
        return None


def write(folder: Path, data: Prepared, stamp: str) -> None:
    # Named by content, so the earlier manifest stays true until the new one replaces it.
    pixels_file, labels_file = arrays = _arrays(folder, data.fingerprint)
    with replacing(pixels_file) as scratch, scratch.open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "|u1", "fortran_order": False, "shape": data.pixels.shape}
        )
        for chunk in in_chunks(data.pixels, np.concatenate([data.train.rows, data.test.rows])):
            stream.write(chunk.tobytes())
    with replacing(labels_file) as scratch, scratch.open("wb") as stream:
        np.save(stream, np.concatenate([data.train.labels, data.test.labels]))
    manifest = {
        "format": FORMAT,
        "stamp": stamp,
        "fingerprint": data.fingerprint,
        "train": {"images": len(data.train.rows), "fingerprint": data.train.fingerprint},
        "test": {"images": len(data.test.rows), "fingerprint": data.test.fingerprint},
        "classes": data.class_names,
    }
    write_text(folder / _MANIFEST, json.dumps(manifest, indent=1))
    for leftover in {*folder.glob("*.npy"), *folder.glob(".*.partial")} - {*arrays}:
        with suppress(PermissionError):  # Windows keeps a file that another process has mapped
            leftover.unlink()


def _arrays(folder: Path, fingerprint: str) -> tuple[Path, Path]:
    return folder / f"pixels-{fingerprint[:16]}.npy", folder / f"labels-{fingerprint[:16]}.npy"
