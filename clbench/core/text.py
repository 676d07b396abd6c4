"""Small pieces of text that messages, tables and labels share."""

import json
from collections.abc import Iterable, Mapping
from typing import Any


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(items: Iterable[str], separator: str = ", ", most: int = 8) -> str:
    """The first few of `items`."""
    listed = list(items)
    rest = f"{separator}and {len(listed) - most:,} more" if len(listed) > most else ""
    return separator.join(listed[:most]) + rest


def labelled(name: str, variant: str) -> str:
    return f"{name} ({variant})" if variant else name


def assignment(key: str, value: Any) -> str:
    """A setting as `--set` reads it."""
    text = value if isinstance(value, str) else "none" if value is None else json.dumps(value)
    return f"{key}={text}"


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(assignment(key, value) for key, value in values.items())


def printable(text: str) -> str:
    """One line with no control characters, which a terminal would obey and LaTeX refuse."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))
