"""Reading a memory-mapped array without the whole file counting as the process's RAM."""

import mmap
import sys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from clbench.data.pictures import Pixels

_ROWS_AT_ONCE = 128


def in_chunks(pixels: Pixels, rows: NDArray[np.int64]) -> Iterator[Pixels]:
    """Copies of `rows`, a few at a time. The pages behind each are handed back."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        yield np.asarray(pixels[rows[start : start + _ROWS_AT_ONCE]])
        mapping: object = pixels.base
        if sys.platform != "win32" and isinstance(mapping, mmap.mmap):
            mapping.madvise(mmap.MADV_DONTNEED)


def each_image(pixels: Pixels) -> Iterator[Pixels]:
    for chunk in in_chunks(pixels, np.arange(len(pixels))):
        yield from chunk


def take(pixels: Pixels, rows: NDArray[np.int64]) -> Pixels:
    taken = np.empty((len(rows), *pixels.shape[1:]), np.uint8)
    for index, chunk in enumerate(in_chunks(pixels, rows)):
        taken[index * _ROWS_AT_ONCE :][: len(chunk)] = chunk
    return taken
