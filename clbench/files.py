"""Writing files so that a crash or a full disk leaves the old version whole."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from uuid import uuid4

from clbench.errors import DamagedFile, UsageError

log = logging.getLogger("clbench")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once the block has written it."""
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name[:100]}.{uuid4().hex[:8]}.partial")
    try:
        scratch.touch()
        mode = (path if path.is_file() else scratch).stat().st_mode
        yield scratch
        scratch.chmod(mode)  # safetensors ignores the umask, which breaks a shared folder
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def move_aside(path: Path, stem: str, suffix: str = "") -> Path:
    """Rename `path` to the first free name of STEM-1SUFFIX, STEM-2SUFFIX and so on."""
    names = (path.with_name(f"{stem}-{number}{suffix}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def set_aside(path: Path, damage: DamagedFile) -> None:
    target = move_aside(path, f"{path.name}.damaged")
    log.warning("%s It is set aside as %s, and its work will be redone.", damage, target.name)


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}.") from None


def require_format(path: Path, found: object, newest: int) -> None:
    if type(found) is not int:
        raise DamagedFile(f"{path} is damaged: it has no format number (found {found!r}).")
    if found > newest:
        raise UsageError(f"{path} has format {found}, from a newer clbench. Upgrade to read it.")


def safe_name(text: str) -> str:
    """`text` as one readable path component."""
    return re.sub(r"[^\w.-]+", "_", text).strip(".")[:60] or "_"
