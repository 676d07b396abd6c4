"""How processes that share an output folder keep out of each other's way.

The operating system frees each lock when its holder dies.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from clbench.errors import UsageError
from clbench.files import safe_name

WHOLE_FOLDER = "folder"  # held briefly, to hand out runs or to write the leaderboard
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524}  # the last is Linux's ENOTSUPP


class _Claim(FileLock):
    def acquire(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().acquire(*args, **kwargs)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            raise UsageError(
                f"the file system of {Path(self.lock_file).parents[1]} cannot lock files. Choose"
                " another --out, or have it mounted with locks: Lustre needs the `flock` mount"
                " option, and NFS its lock service."
            ) from None


def claim(out: Path, name: str) -> FileLock:
    """The lock called `name`: a run's identity, a command's name or WHOLE_FOLDER."""
    path = _path(out, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return _Claim(path, fallback_to_soft=False)  # no other node frees a dead holder's soft lock


def is_claimed(out: Path, name: str) -> bool:
    if not _path(out, name).exists():
        return False
    try:
        with FileLock(_path(out, name), timeout=0, fallback_to_soft=False):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that we may only read, or cannot lock
        return False


@contextmanager
def living_command(out: Path) -> Iterator[str]:
    """A new name, which is claimed for as long as this command lives."""
    name = f"command-{uuid4().hex[:12]}"
    try:
        with claim(out, name):
            yield name
    finally:
        _path(out, name).unlink(missing_ok=True)


class DeviceLog:
    """Runs sign their device's log at each epoch. Another signature in between means sharing."""

    def __init__(self, out: Path, device: str) -> None:
        self.path, self.signature = _path(out, device), uuid4().hex
        self.signed = self.shared = False

    def sign(self) -> None:
        with suppress(OSError):
            if self.signed and self.path.read_text() == self.signature:
                return
            self.shared, self.signed = self.shared or self.signed, False
            self.path.write_text(self.signature)
            self.signed = True


def _path(out: Path, name: str) -> Path:
    return out / ".locks" / safe_name(name[-60:])
