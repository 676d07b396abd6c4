"""Keeping an image that a user's data holds twice out of two splits."""

import numpy as np
from numpy.typing import NDArray

from clbench.core.errors import log


def unrepeated(
    pictures: NDArray[np.bytes_], labels: NDArray[np.int64], in_test: NDArray[np.bool_], title: str
) -> NDArray[np.bool_]:
    """Which examples stay, given a digest of each one's pixels. A given test split stays whole."""
    _, picture = np.unique(pictures, return_inverse=True)
    tested = ~in_test & np.isin(picture, picture[in_test])
    rest = np.flatnonzero(~in_test & ~tested)
    _, first, twin = np.unique(picture[rest], return_index=True, return_inverse=True)
    disputed = np.isin(twin, twin[labels[rest] != labels[rest[first[twin]]]])
    repeated = ~disputed & (first[twin] != np.arange(len(rest)))
    for count, reason in (
        (tested.sum(), "they are also test images"),
        (disputed.sum(), "the same image is in two classes"),
        (repeated.sum(), "they repeat another image"),
    ):
        if count:
            log.warning("Left out %s of the images of %s: %s.", f"{count:,}", title, reason)
    kept = in_test.copy()
    kept[rest[~disputed & ~repeated]] = True
    return kept
