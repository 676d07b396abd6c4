"""What reaches users as a message, with no traceback: errors, and the log."""

import logging
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

log = logging.getLogger("clbench")


class UsageError(Exception):
    """Bad usage or input, found before training. The command exits with status 2."""


class RunError(Exception):
    """A run cannot go on, for a reason that the message gives. The other runs continue."""


class DamagedFile(UsageError):
    """A stored file cannot be read."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    choices = sorted(set(known))
    close = get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
    return UsageError(f"unknown {kind} {name!r}. {hint if choices else 'There are none.'}")


def describe(error: BaseException) -> str:
    """A short account of any error, with the line of the user's own code that led to it."""
    if isinstance(error, UsageError | RunError):
        return str(error)
    if isinstance(error, SyntaxError) and error.text:
        place = f"{error.filename}, line {error.lineno}: {error.text.strip()}"
        return f"{type(error).__name__}: {error.msg}\n  {place}"
    summary = f"{type(error).__name__}: {error}"
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "scripts")]
    libraries.append(str(Path(__file__).parents[1]))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.line and not any(map(Path(frame.filename).is_relative_to, libraries)):
            return f"{summary}\n  {frame.filename}, line {frame.lineno}: {frame.line}"
    return summary


@contextmanager
def catching_exit() -> Iterator[None]:
    """A plugin's `sys.exit` is an error. Ours and submitit's answer a signal, and pass."""
    try:
        yield
    except SystemExit as ending:
        *_, (frame, _) = traceback.walk_tb(ending.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("clbench", "submitit"):
            raise
        raise RunError(describe(ending)) from ending


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Turn whatever a plugin raises before training into a message."""
    try:
        with catching_exit():
            yield
    except Exception as error:
        raise UsageError(f"{subject}: {describe(error)}") from error


def require_extra(feature: str, extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        command = f"pip install {' '.join(missing)}"
        raise UsageError(f"{feature} needs clbench's `{extra}` extra. Add it with: {command}")
