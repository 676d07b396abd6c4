"""Reading, writing and locking files, so that a crash leaves the old version whole."""

import errno
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock

from clbench.core.errors import DamagedFile, UsageError, log

_DEEPEST_NESTING = 20
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524}  # the last is Linux's ENOTSUPP


class _Lock(FileLock):
    def acquire(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().acquire(*arguments, **keywords)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            raise UsageError(
                f"the file system of {Path(self.lock_file).parent} cannot lock files. Choose"
                " another folder, or have it mounted with locks: Lustre needs the `flock` mount"
                " option, and NFS its lock service."
            ) from None


def file_lock(path: Path, *, nestable: bool = False) -> FileLock:
    """The operating system frees it when its holder dies. It would not free a soft lock."""
    return _Lock(path, is_singleton=nestable, fallback_to_soft=False)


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


def read_toml(file: Path | Traversable) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {file} as TOML in UTF-8: {error}.") from None
    except RecursionError:
        table = None
    if table is None or _is_nested_deeper(table, _DEEPEST_NESTING):
        raise UsageError(f"{file} nests lists or tables more than {_DEEPEST_NESTING} deep.")
    return table


def _is_nested_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_nested_deeper(item, depth - 1) for item in items)


def require_format(path: object, found: object, newest: int) -> None:
    if type(found) is not int:
        raise DamagedFile(f"{path} is damaged: it has no format number (found {found!r}).")
    if found > newest:
        raise UsageError(f"{path} has format {found}, from a newer clbench. Upgrade to read it.")


def safe_name(text: str) -> str:
    """`text` as one readable path component."""
    return re.sub(r"[^\w.-]+", "_", text).strip(".")[:60] or "_"
