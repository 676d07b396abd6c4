"""Batch norm and an optional ReLU, as max(scale·x + shift, floor).

Arrays are (image, row, lane), where the lanes are a row's pixels and channels side by side:
twenty channels alone are too few for a vectorised loop.
"""

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from clbench.kernels.bf16 import Values, widened

Floats = NDArray[np.float32]

ROWS, LANES = "f4[:, :, ::1]", "f4[::1]"


@njit([f"{ROWS}({ROWS})", f"{ROWS}(u2[:, :, ::1])"], parallel=True, cache=True)
def moments(x: Values) -> Floats:
    """The mean and variance of each image and lane."""
    images, rows, lanes = x.shape
    result = np.empty((2, images, lanes), np.float32)
    for n in prange(images):
        mean, squares = np.zeros(lanes, np.float32), np.zeros(lanes, np.float32)
        for i in range(rows):
            for c in range(lanes):
                mean[c] += widened(x[n, i, c])
        for c in range(lanes):
            mean[c] /= rows
        for i in range(rows):
            for c in range(lanes):
                centred = widened(x[n, i, c]) - mean[c]
                squares[c] += centred * centred
        for c in range(lanes):
            result[0, n, c], result[1, n, c] = mean[c], squares[c] / rows
    return result


@njit(f"void({ROWS}, {ROWS}, {LANES}, {LANES}, f4)", parallel=True, cache=True)
def forward(out: Floats, x: Floats, scale: Floats, shift: Floats, floor: float) -> None:
    images, rows, lanes = x.shape
    for n in prange(images):
        for i in range(rows):
            for c in range(lanes):
                value = x[n, i, c] * scale[c] + shift[c]
                out[n, i, c] = floor if value < floor else value


@njit(f"{ROWS}({ROWS}, {ROWS}, {LANES}, {LANES}, f4, {LANES})", parallel=True, cache=True)
def gradient_sums(
    gradient: Floats, x: Floats, scale: Floats, shift: Floats, floor: float, mean: Floats
) -> Floats:
    """For each image and lane, the sums of g and of g·(x − mean) above the floor."""
    images, rows, lanes = x.shape
    sums = np.zeros((2, images, lanes), np.float32)
    for n in prange(images):
        for i in range(rows):
            for c in range(lanes):
                g = gradient[n, i, c] * np.float32(x[n, i, c] * scale[c] + shift[c] > floor)
                sums[0, n, c] += g
                sums[1, n, c] += g * (x[n, i, c] - mean[c])
    return sums


@njit(
    f"void({ROWS}, {ROWS}, {ROWS}, {LANES}, {LANES}, f4, {LANES}, {LANES})",
    parallel=True,
    cache=True,
)
def backward(
    out: Floats,
    gradient: Floats,
    x: Floats,
    scale: Floats,
    shift: Floats,
    floor: float,
    slope: Floats,
    offset: Floats,
) -> None:
    """Write slope·x + offset, which comes through the statistics, plus scale·g above the floor."""
    images, rows, lanes = x.shape
    for n in prange(images):
        for i in range(rows):
            for c in range(lanes):
                g = gradient[n, i, c] * np.float32(x[n, i, c] * scale[c] + shift[c] > floor)
                out[n, i, c] = slope[c] * x[n, i, c] + offset[c] + scale[c] * g
