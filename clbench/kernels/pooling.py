"""Batch norm, ReLU, dropout and 2×2 max-pooling in one pass.

Arrays are (image, row, column, channel).
"""

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from clbench.kernels.bf16 import Values, narrowed, widened

Floats = NDArray[np.float32]
Corners = NDArray[np.uint8]

IMAGES, CHANNELS, CORNERS = "f4[:, :, :, ::1]", "f4[::1]", "u1[:, :, :, ::1]"
NOISE, VALUES = "i2[:, :, :, ::1]", (IMAGES, "u2[:, :, :, ::1]")
NOTHING = 4  # the corner of a window in which nothing positive survived dropout


@njit(
    [f"void({v}, {IMAGES}, {CORNERS}, {v}, {CHANNELS}, {CHANNELS}, {NOISE}, i2)" for v in VALUES],
    parallel=True,
    cache=True,
)
def forward(
    out: Values,
    picked: Floats,
    corners: Corners,
    x: Values,
    scale: Floats,
    shift: Floats,
    noise: NDArray[np.int16],
    cutoff: int,
) -> None:
    """Write each window's largest value, the x that it came from, and its corner."""
    images, rows, columns, channels = out.shape
    for n in prange(images):
        draws = noise[np.int64(n) % len(noise)]  # without dropout, one image's will do
        for i in range(rows):
            for j in range(columns):
                for c in range(channels):
                    best, source, corner = np.float32(0), np.float32(0), np.uint8(NOTHING)
                    for k in range(4):
                        raw = widened(x[n, 2 * i + k // 2, 2 * j + k % 2, c])
                        value = raw * scale[c] + shift[c]
                        wins = (draws[2 * i + k // 2, 2 * j + k % 2, c] >= cutoff) & (value > best)
                        best = value if wins else best
                        source = raw if wins else source
                        corner = np.uint8(k) if wins else corner
                    out[n, i, j, c] = narrowed(best, out)
                    picked[n, i, j, c], corners[n, i, j, c] = source, corner


@njit(f"f4[:, :, ::1]({IMAGES}, {IMAGES}, {CORNERS}, {CHANNELS})", parallel=True, cache=True)
def gradient_sums(gradient: Floats, picked: Floats, corners: Corners, mean: Floats) -> Floats:
    """For each image and channel, the sums of g and of g·(x − mean) over the picked elements."""
    images, rows, columns, channels = gradient.shape
    sums = np.zeros((2, images, channels), np.float32)
    for n in prange(images):
        for i in range(rows):
            for j in range(columns):
                for c in range(channels):
                    g = gradient[n, i, j, c] * np.float32(corners[n, i, j, c] != NOTHING)
                    sums[0, n, c] += g
                    sums[1, n, c] += g * (picked[n, i, j, c] - mean[c])
    return sums


@njit(
    [f"void({v}, {v}, {IMAGES}, {CORNERS}, {CHANNELS}, {CHANNELS}, {CHANNELS})" for v in VALUES],
    parallel=True,
    cache=True,
)
def backward(
    out: Values,
    x: Values,
    gradient: Floats,
    corners: Corners,
    scale: Floats,
    slope: Floats,
    offset: Floats,
) -> None:
    """Write slope·x + offset, which comes through the statistics, plus scale·g where picked."""
    images, rows, columns, channels = x.shape
    for n in prange(images):
        for i in range(rows):
            for j in range(columns):
                pooled = i // 2 < corners.shape[1] and j // 2 < corners.shape[2]
                here = np.uint8(2 * (i % 2) + j % 2 if pooled else NOTHING + 1)
                row, column = (i // 2, j // 2) if pooled else (0, 0)
                for c in range(channels):
                    g = gradient[n, row, column, c] * np.float32(corners[n, row, column, c] == here)
                    through_statistics = slope[c] * widened(x[n, i, j, c]) + offset[c]
                    out[n, i, j, c] = narrowed(through_statistics + scale[c] * g, out)
