"""How processes that share an output folder keep out of each other's way."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from clbench.core.errors import UsageError
from clbench.core.files import file_lock, safe_name

WHOLE_FOLDER = "folder"  # held briefly, to hand out runs or to write the leaderboard


def lock(out: Path, name: str) -> FileLock:
    """The lock called `name`: a run's identity, a command's name or WHOLE_FOLDER."""
    path = _path(out, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return file_lock(path)


def is_locked(out: Path, name: str) -> bool:
    if not _path(out, name).exists():
        return False
    try:
        with file_lock(_path(out, name)).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except (OSError, UsageError):  # a folder that we may only read, or cannot lock
        return False


@contextmanager
def living_command(out: Path) -> Iterator[str]:
    """A new name, which is locked for as long as this command lives."""
    name = f"command-{uuid4().hex[:12]}"
    try:
        with lock(out, name):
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
