"""Bringing 16-bit images to 8 bits, on one scale for a whole dataset."""

import re
import sys
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clbench.core.errors import UsageError, log
from clbench.core.text import some

Deep = NDArray[np.uint16]  # height, width and, in colour, channel

_VALUES = 2**16
_OUTLIERS = 0.002  # of the pixels, at each end
_FEWEST_LEVELS = 16  # of 256, that a picture needs
_MOST_BLANK = 0.1  # of the images; a few can be dark frames
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class NoCommonScale(UsageError):
    """The fault of the whole dataset, and not of the image that is being read."""


class Scale(NamedTuple):
    black: int
    step: int  # 16-bit values to one 8-bit level

    @classmethod
    def spanning(cls, low: int, high: int) -> "Scale":
        """Steps are powers of two, so 8-bit pictures that were stored in more bits come back."""
        step = 2 ** max(0, (high - low).bit_length() - 8)
        return cls(0 if high // step < 256 else low, step)

    def apply(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        levels: NDArray[np.int32] = (values.astype(np.int32) - self.black) // self.step
        return levels.clip(0, 255).astype(np.uint8)


def on_full_range(values: Deep) -> NDArray[np.uint8]:
    """For an image that is read without the rest of its dataset."""
    scale = Scale.spanning(0, _VALUES - 1)
    if 0 < np.ptp(values) < _FEWEST_LEVELS * scale.step:
        raise ValueError(
            f"its 16-bit values only run from {values.min()} to {values.max()}. Save the images "
            "with 8 bits, or give their class folders to --dataset, which scales them"
        )
    return scale.apply(values)


def common_scale(images: Iterable[tuple[object, Deep]], title: str) -> Scale:
    """The scale that shows all of `images`, each of which comes with its name."""
    histogram = np.zeros(_VALUES, np.int64)
    ranges = []
    for name, values in images:
        histogram += np.bincount(values.ravel(), minlength=_VALUES)
        ranges.append((name, np.array([values.min(), values.max()])))
    present = np.flatnonzero(histogram)
    scale = Scale.spanning(int(present[0]), int(present[-1]))
    shares = histogram.cumsum() / histogram.sum()
    low, high = np.searchsorted(shares, [_OUTLIERS, 1 - _OUTLIERS]).tolist()
    if _FEWEST_LEVELS <= high - low < _FEWEST_LEVELS * scale.step:  # hot pixels set the range
        scale = Scale.spanning(low, high)
    blank = [str(name) for name, ends in ranges if np.ptp(ends) and not np.ptp(scale.apply(ends))]
    if len(blank) > _MOST_BLANK * len(ranges):
        raise NoCommonScale(
            f"the 16-bit images of {title} share no scale: one that shows the others leaves "
            f"{some(blank, most=3)} blank. Save them all on one scale, or with 8 bits."
        )
    white = scale.black + 256 * scale.step - 1
    log.info("In the 16-bit images of %s, %d is black and %d is white.", title, scale.black, white)
    if blank:
        log.warning("On that scale, these images are blank: %s", some(blank))
    return scale


def deep_values(image: Image.Image, stream: IO[bytes] | None = None) -> Deep | None:
    """None for an 8-bit image. One in colour needs the `stream` that it was just opened from."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= _VALUES:
            raise ValueError("its values have no fixed range; save it with 8 or 16 bits a channel")
        return values.astype(np.uint16)
    tiles = getattr(image, "tile", None) or []
    if stream is None or not (swapped := [*filter(None, map(_for_other_byte, tiles))]):
        return None
    # Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low.
    high = np.asarray(image)[..., :3].astype(np.uint16)
    again = Image.open(stream)
    again.tile = swapped
    both: Deep = high << 8 | np.asarray(again)[..., :3]
    return both


def _for_other_byte(tile: Any) -> Any:
    is_alone = isinstance(tile.args, str)
    layout, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else [tile.args]
    if not (match := re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(layout))):
        return None
    layout = match[1] + _OTHER_BYTE[match[2]]
    return tile._replace(args=layout if is_alone else (layout, *rest))
