"""The names of methods, classes and splits, as people spell them."""

import re
import unicodedata

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def folded(name: str) -> str:
    """`name` without the letter case and Unicode form that file systems vary."""
    return unicodedata.normalize("NFC", name).casefold()


def spelling(name: str) -> str:
    """Letters and digits alone, so that `A-GEM` matches `agem`."""
    return re.sub(r"[\W_]", "", folded(name))


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `class2` before `class10`."""
    parts = re.split(r"([0-9]+)", folded(name))
    return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], folded(name)
