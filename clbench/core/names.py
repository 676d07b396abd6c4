"""The names of methods, classes and splits, as people spell them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable

from clbench.core.errors import unknown

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def folded(name: str) -> str:
    """`name` without the letter case and Unicode form that file systems vary."""
    return unicodedata.normalize("NFC", name).casefold()


def spelling(name: str) -> str:
    """Letters and digits alone, so that `A-GEM` matches `agem`, and `DER++` matches `derpp`."""
    return re.sub(r"[\W_]", "", folded(name).replace("+", "p"))


def match(
    kind: str,
    name: str,
    known: Collection[str],
    aliases: Callable[[str], Iterable[str]] = lambda known_name: (),
) -> str:
    """The known name that `name` spells. Aliases, which can be slow to find, are tried last."""
    if name in known:
        return name
    for spellings in (lambda known_name: [known_name], aliases):
        for candidate in known:
            if spelling(name) in map(spelling, spellings(candidate)):
                return candidate
    raise unknown(kind, name, known)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `class2` before `class10`."""
    parts = re.split(r"([0-9]+)", folded(name))
    return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], folded(name)
