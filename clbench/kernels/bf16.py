"""Reading and writing bf16 within a kernel. numba lacks the type, so it travels as uint16."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

Values = NDArray[Any]  # float32, or bf16


def widened(value: Any) -> Any:
    """An element of either type, as float32."""


def narrowed(value: Any, array: Values) -> Any:
    """A float32, as an element of `array`."""


@overload(widened)
def _widened(value):  # type: ignore[no-untyped-def]  # numba compares the annotations
    if value == types.uint16:
        return lambda value: np.uint32(np.uint32(value) << 16).view(np.float32)
    return lambda value: value


@overload(narrowed)
def _narrowed(value, array):  # type: ignore[no-untyped-def]
    def to_nearest_even(value, array):  # type: ignore[no-untyped-def]
        bits = np.float32(value).view(np.uint32)
        return np.uint16(np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)

    return to_nearest_even if array.dtype == types.uint16 else lambda value, array: value
