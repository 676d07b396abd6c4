"""Exact top-k selection by magnitude, and its straight-through gradients.

Scores arrive as their float32 bits: without the sign, those are ordered as the magnitudes are.
A selection is a pair (threshold, last): it keeps what is above the threshold, and what equals it
up to the index `last`.
"""

import math

import numpy as np
from numba import get_num_threads, njit, prange
from numpy.typing import NDArray

from clbench.kernels.bf16 import Values, narrowed, widened

Bits = NDArray[np.int32]
Floats = NDArray[np.float32]
Members = NDArray[np.int64]  # a row for each: its key, and its weight's bits

_VALUES = ("f4[::1]", "u2[::1]")
MAGNITUDE = 0x7FFFFFFF
_BLOCK = 2048
_MARGIN = 4  # standard errors of a sample's quantile


def keep_largest(out: Values, weights: Floats, bits: Bits, k: int) -> tuple[int, int]:
    """Write the weights of the k largest magnitudes, and 0 elsewhere. Returns their selection.

    A sample gives a narrow band around the k-th largest. One pass settles all that lies outside the
    band, and only the rest is ordered. If the band misses, it is widened to hold everything.
    """
    parts = get_num_threads()
    for low, high, room in (_likely_band(bits, k), (0, MAGNITUDE, len(bits))):
        above, band = _keep_above(out, weights, bits, low, high, parts, room // parts + 1)
        if 0 < (wanted := k - above) <= len(band):
            break
    # A member's key orders it by magnitude, and then puts the lower index first.
    key = np.partition(band[:, 0], -wanted)[-wanted]
    _keep_members(out, band, key)
    return int(key >> 32), int(~key & MAGNITUDE)


def _likely_band(bits: Bits, k: int) -> tuple[int, int, int]:
    """Its lowest and highest magnitude, and room for three times its likely members."""
    sample = bits[:: int(len(bits) ** (1 / 3) / 2) | 1] & MAGNITUDE
    below = 1 - k / len(bits)
    margin = 1 + _MARGIN * math.sqrt(len(sample) * below * (1 - below))
    low, high = int(len(sample) * below - margin), int(len(sample) * below + margin)
    sample.sort()
    room = 3 * (high - low) * len(bits) // len(sample)
    return sample[low] if low > 0 else 0, sample[high] if high < len(sample) else MAGNITUDE, room


@njit(inline="always")
def _kept(bits: Bits, i: int, threshold: int, last: int) -> bool:
    return bool(np.int32(bits[i] & MAGNITUDE) >= np.int32(threshold + (np.int64(i) > last)))


@njit()
def _keep_block(
    out: Values, in_band: NDArray[np.uint8], weights: Floats, bits: Bits, low: int, high: int
) -> int:
    above = 0
    for i in range(len(out)):
        magnitude, weight = np.int32(bits[i] & MAGNITUDE), weights[i]
        out[i] = narrowed(weight if magnitude > high else np.float32(0), out)
        in_band[i] = (magnitude >= low) & (magnitude <= high)
        above += int(magnitude > high)
    return above


@njit([f"({v}, f4[::1], i4[::1], i4, i4, i8, i8)" for v in _VALUES], parallel=True, cache=True)
def _keep_above(
    out: Values, weights: Floats, bits: Bits, low: int, high: int, parts: int, room: int
) -> tuple[int, Members]:
    """Keep what lies above the band. Returns its count, and the band's members if they fit."""
    found, counts = np.empty((parts * room, 2), np.int64), np.zeros(parts, np.int64)
    starts, above = len(bits) * np.arange(parts + 1) // parts, 0
    for part in prange(parts):
        in_band, count = np.zeros(_BLOCK, np.uint8), 0
        words = in_band.view(np.uint64)
        for start in range(starts[part], starts[part + 1], _BLOCK):
            stop = min(start + _BLOCK, starts[part + 1])
            own, values, written = bits[start:stop], weights[start:stop], out[start:stop]
            in_band[len(own) :] = 0
            above += _keep_block(written, in_band, values, own, low, high)
            for word in range(len(words)):  # most are 0, and the block is still in the cache
                if words[word]:
                    for i in range(8 * word, 8 * word + 8):
                        if in_band[i]:
                            row = part * room + min(count, room - 1)
                            found[row, 0] = (own[i] & MAGNITUDE) << 32 | ~(start + i) & MAGNITUDE
                            found[row, 1] = np.float32(values[i]).view(np.int32)
                            count += 1
        counts[part] = count
    total = 0
    for part in range(parts if max(counts) <= room else 0):
        for row in range(part * room, part * room + counts[part]):
            found[total, 0], found[total, 1] = found[row, 0], found[row, 1]
            total += 1
    return above, found[:total]


@njit([f"void({v}, i8[:, ::1], i8)" for v in _VALUES], cache=True)
def _keep_members(out: Values, band: Members, least_key: int) -> None:
    for key, weight in band:
        if key >= least_key:
            out[~key & MAGNITUDE] = narrowed(np.int32(weight).view(np.float32), out)


@njit(inline="always")
def _sign(value: np.int32) -> np.float32:
    return np.float32(np.int32(value > 0) - np.int32((value < 0) & (value & MAGNITUDE > 0)))


@njit([f"void(f4[::1], {v}, f4[::1], i4[::1])" for v in _VALUES], parallel=True, cache=True)
def score_gradient(for_scores: Floats, gradient: Values, weights: Floats, bits: Bits) -> None:
    for i in prange(len(bits)):
        for_scores[i] = widened(gradient[i]) * weights[i] * _sign(bits[i])


@njit(
    [f"void(f4[::1], f4[::1], {v}, f4[::1], u1[::1], i4[::1], i4, i8)" for v in _VALUES],
    parallel=True,
    cache=True,
)
def both_gradients(
    for_weights: Floats,
    for_scores: Floats,
    gradient: Values,
    weights: Floats,
    frozen: NDArray[np.uint8],
    bits: Bits,
    threshold: int,
    last: int,
) -> None:
    for i in prange(len(bits)):
        value, trains = widened(gradient[i]), _kept(bits, i, threshold, last) & (frozen[i] == 0)
        for_scores[i] = value * weights[i] * _sign(bits[i])
        for_weights[i] = value * np.float32(np.int32(trains))
