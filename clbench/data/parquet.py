"""Hugging Face's Parquet files: a column of encoded images and a column of labels."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clbench.core.names import SPLITS
from clbench.data.entry import Entry
from clbench.data.pictures import Example, Size, decode


def shards(folder: Entry, columns: Sequence[str]) -> dict[str, list[Entry]]:
    """The files of each split, if the first of them has `columns`."""
    found: dict[str, list[Entry]] = {}
    named = [(file.name, file) for file in folder.children]
    for parent in folder.folders:  # the Hub's own conversions are SPLIT/0000.parquet
        if parent.name.lower() in SPLITS:
            named += [(f"{parent.name}-{file.name}", file) for file in parent.children]
    for name, file in named:
        *words, suffix = re.split(r"[-_.]", name.lower())
        split = next((SPLITS[word] for word in words if word in SPLITS), None)
        if split and suffix == "parquet" and not file.is_folder:
            if not found and not _has_columns(file, columns):
                continue
            found.setdefault(split, []).append(file)
    return found


def read_rows(
    files: Sequence[Entry],
    columns: Sequence[str],
    channels: int,
    size: Size | None,
    is_class: Callable[[str], bool],
    centre_crop: bool = False,
) -> Iterator[Example]:
    """Labels are the file's class names if all are known, since it may number them its own way."""
    from pyarrow.parquet import ParquetFile

    for file in files:
        with file.open() as stream:
            table = ParquetFile(stream)
            names = _label_names(table.schema_arrow, columns[1])
            by_name = names and all(map(is_class, names))
            for batch in table.iter_batches(256, columns=list(columns), use_threads=False):
                for cell, label in zip(*(batch[c].to_pylist() for c in columns), strict=True):
                    if label is None or label == -1:
                        raise ValueError("some of its images have no label")
                    encoded = io.BytesIO(cell["bytes"])
                    pixels = decode(encoded, channels, size, file, centre_crop=centre_crop)
                    yield names[label] if by_name else label, pixels


def _has_columns(file: Entry, columns: Sequence[str]) -> bool:
    from pyarrow.parquet import read_schema

    with file.open() as stream:
        return set(columns) <= set(read_schema(stream).names)


def _label_names(schema: Any, column: str) -> list[str]:
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return list(about.get("info", {}).get("features", {}).get(column, {}).get("names") or ())
