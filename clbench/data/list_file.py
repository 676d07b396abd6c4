"""Reading a list of images, as a spreadsheet saves it."""

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from clbench.core.errors import UsageError
from clbench.core.names import SPLITS, folded
from clbench.core.text import some
from clbench.data.entry import DiskFolder, Entry, reading
from clbench.data.limits import FILES, LIST_BYTES

_NEEDED, _OPTIONAL = ("path", "label"), ("task", "split")
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_THE_HEADER = 50


class ListedImage(Entry):
    def __init__(self, path: Path, place: str) -> None:
        super().__init__(str(path), lambda: path.open("rb"))
        self.place = place

    def __str__(self) -> str:
        return f"{self.location} ({self.place})"


class Row(NamedTuple):
    image: ListedImage
    label: str
    task: str  # empty if the list has no tasks
    split: str  # "train", "val" or "test"


def read_rows(file: Path) -> list[Row]:
    records = dict(_records(file))
    if not records:
        raise UsageError(f"{file} lists no images.")
    used = [*_NEEDED, *(name for name in _OPTIONAL if any(r[name] for r in records.values()))]
    root, rows, problems = DiskFolder(str(file.parent)), [], []
    for number, record in records.items():
        place, split = f"row {number} of {file.name}", folded(record["split"]) or "train"
        if empty := [name for name in used if not record[name]]:
            problems.append(f"{place} has no {empty[0]}.")
        elif split not in SPLITS:
            problems.append(f"{place} has the split {record['split']!r}, not train, val or test.")
        elif not (path := _located(record["path"], root)):
            problems.append(f"{place}: there is no image {file.parent / record['path']}.")
        else:
            label, task = (re.sub(r"^([0-9]+)[.,]0+$", r"\1", record[k]) for k in ("label", "task"))
            rows.append(Row(ListedImage(path, place), label, task, SPLITS[split]))
    if problems:
        raise UsageError(some(problems, "\n"))
    return rows


def _records(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows that are not empty, by the number that a spreadsheet shows."""
    with reading(file):
        LIST_BYTES.enforce(file.stat().st_size, file)
        try:
            text = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError('it is not in UTF-8. Save it as "CSV UTF-8"') from None
        separator, above, header = _header(text, file)
        for number, cells in _numbered(text, separator):
            FILES.enforce(number, file)
            if number > above and any(cells):
                if any(cells[len(header) :]):
                    raise ValueError(f"row {number} has more cells than the header")
                named = dict(zip(header, cells, strict=False))
                yield number, {name: named.get(name, "") for name in (*_NEEDED, *_OPTIONAL)}


def _numbered(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return ((number, [cell.strip() for cell in row]) for number, row in enumerate(rows, 1))


def _header(text: str, file: Path) -> tuple[str, int, list[str]]:
    """The separator, number and names of the first row that has most of the known columns."""
    start = "\n".join(text.split("\n", _ROWS_ABOVE_THE_HEADER)[:_ROWS_ABOVE_THE_HEADER])[:100_000]
    candidates = [
        (separator, number, [*map(folded, cells)])
        for separator in _SEPARATORS
        for number, cells in _numbered(start, separator)
        if any(cells)
    ]
    if not candidates:
        raise UsageError(f"{file} is empty.")
    separator, number, names = max(
        candidates, key=lambda row: (len({*_NEEDED, *_OPTIONAL} & {*row[2]}), -row[1], len(row[2]))
    )
    for name in (*_NEEDED, *_OPTIONAL):
        if name in _NEEDED and name not in names:
            has = some(filter(None, names))
            raise UsageError(f"{file} has no column {name}: its row {number} has {has}.")
        if names.count(name) > 1:
            raise UsageError(f"row {number} of {file} has the column {name} twice.")
    return separator, number, names


def _located(text: str, root: Entry) -> Path | None:
    """A path from the list's folder, which may have Windows' slashes and any letter case."""
    path = Path(root.location, Path(text).expanduser() if text.startswith("~/") else text)
    if os.path.isfile(path):  # noqa: PTH113 (Path's raises on a name that is too long)
        return path
    *folders, name = PureWindowsPath(text).parts or [""]
    if os.path.isfile(path := Path(root.location, *folders, name)):  # noqa: PTH113
        return path
    folder: Entry | None = root
    for part in folders:
        folder = folder and folder.folder(part)
    file = folder and folder.file(name)
    return Path(file.location) if file else None
