"""What the two ImageNet subsets share: WordNet ids, and lists that label image files."""

import re
from collections.abc import Sequence

from clbench import UsageError
from clbench.data import ClassOptions, ClassOrder, Entry, Source

NORMALISATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_WNID = re.compile(r"\bn\d{8}\b(?!\.jp)", re.IGNORECASE)
_FILE_NAME = re.compile(r"[\w-]+\.(?:jpe?g|png)\b", re.IGNORECASE)


class ShuffledClasses(ClassOptions):
    class_order: ClassOrder = "seed"


class ImageNetSubset(Source):
    """Classes are numbered by ascending WordNet id."""

    balanced = True

    def is_class(self, name: str) -> bool:
        return bool(_WNID.fullmatch(name))


def listed_images(lists: Sequence[Entry], folder: Entry) -> list[tuple[str, Entry]]:
    """The files in `folder` that `lists` name, each with the WordNet id on the same line."""
    wnids: dict[str, str] = {}
    for file in lists:
        with file.open() as stream:
            lines = stream.read().decode("utf-8-sig").splitlines()
        rows = [(_FILE_NAME.search(line), _WNID.search(line)) for line in lines]
        found = {name[0].lower(): wnid[0].lower() for name, wnid in rows if name and wnid}
        if not found:
            raise UsageError(f"{file} has no line with an image's name and its WordNet id.")
        wnids |= found
    files = {file.name.lower(): file for file in folder.files()}
    if absent := [name for name in wnids if name not in files]:
        raise UsageError(
            f"{folder} lacks {len(absent):,} of the {len(wnids):,} listed images, "
            f"such as {absent[0]}."
        )
    return [(wnid, files[name]) for name, wnid in wnids.items()]
