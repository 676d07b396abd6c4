"""Exact top-k selection by magnitude, and its straight-through gradients.

Scores arrive as their float32 bits: without the sign, those are ordered as the magnitudes are.
A selection is a pair (threshold, last): it keeps what is above the threshold, and what equals it
up to the index `last`.
"""

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

Bits = NDArray[np.int32]
Floats = NDArray[np.float32]

MAGNITUDE = 0x7FFFFFFF
SHIFT = 17  # leaves the exponent and six bits, so a bin holds about 1% of the scores
BINS = (MAGNITUDE >> SHIFT) + 1


def select(bits: Bits, k: int, threads: int) -> tuple[int, int]:
    """A histogram finds the bin of the k-th largest magnitude, and only that bin is ordered."""
    counts = _histograms(bits, threads)
    from_top = counts.sum(0)[::-1].cumsum()
    depth = int(np.searchsorted(from_top, k))
    chosen_bin = BINS - 1 - depth
    indices = _members(bits, chosen_bin, np.append(0, counts[:, chosen_bin].cumsum()))
    magnitudes = bits[indices] & MAGNITUDE
    dropped = from_top[depth] - k
    threshold = np.partition(magnitudes, dropped)[dropped]
    tied = indices[magnitudes == threshold]
    dropped_ties = dropped - np.count_nonzero(magnitudes < threshold)
    return int(threshold), int(tied[-1 - dropped_ties])


@njit("i4[:, ::1](i4[::1], i8)", parallel=True, cache=True)
def _histograms(bits: Bits, parts: int) -> Bits:
    counts = np.zeros((parts, BINS), np.int32)
    for part in prange(parts):
        row = counts[part]
        for value in bits[len(bits) * part // parts : len(bits) * (part + 1) // parts]:
            row[np.uint32(value & MAGNITUDE) >> np.uint32(SHIFT)] += 1
    return counts


@njit("i8[::1](i4[::1], i8, i8[::1])", parallel=True, cache=True)
def _members(bits: Bits, chosen_bin: int, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    parts = len(offsets) - 1
    indices = np.empty(offsets[-1], np.int64)
    for part in prange(parts):
        found, start = offsets[part], len(bits) * part // parts
        for i, value in enumerate(bits[start : len(bits) * (part + 1) // parts]):
            if (value & MAGNITUDE) >> SHIFT == chosen_bin:
                indices[found] = start + i
                found += 1
    return indices


@njit(inline="always")
def _kept(bits: Bits, i: int, threshold: int, last: int) -> bool:
    return bool(np.int32(bits[i] & MAGNITUDE) >= np.int32(threshold + (np.int64(i) > last)))


@njit("void(f4[::1], f4[::1], i4[::1], i4, i8)", parallel=True, cache=True)
def keep(out: Floats, weights: Floats, bits: Bits, threshold: int, last: int) -> None:
    for i in prange(len(out)):
        weight = weights[i]
        out[i] = weight if _kept(bits, i, threshold, last) else np.float32(0)


@njit(inline="always")
def _sign(value: np.int32) -> np.float32:
    return np.float32(np.int32(value > 0) - np.int32((value < 0) & (value & MAGNITUDE > 0)))


@njit("void(f4[::1], f4[::1], f4[::1], i4[::1])", parallel=True, cache=True)
def score_gradient(for_scores: Floats, gradient: Floats, weights: Floats, bits: Bits) -> None:
    for i in prange(len(bits)):
        for_scores[i] = gradient[i] * weights[i] * _sign(bits[i])


@njit(
    "void(f4[::1], f4[::1], f4[::1], f4[::1], u1[::1], i4[::1], i4, i8)", parallel=True, cache=True
)
def both_gradients(
    for_weights: Floats,
    for_scores: Floats,
    gradient: Floats,
    weights: Floats,
    frozen: NDArray[np.uint8],
    bits: Bits,
    threshold: int,
    last: int,
) -> None:
    for i in prange(len(bits)):
        value, trains = gradient[i], _kept(bits, i, threshold, last) & (frozen[i] == 0)
        for_scores[i] = value * weights[i] * _sign(bits[i])
        for_weights[i] = value * np.float32(np.int32(trains))
