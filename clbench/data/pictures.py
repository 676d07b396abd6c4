"""Turning image files of any mode into 8-bit pixels."""

import warnings
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from clbench.data.entry import Entry
from clbench.data.limits import PIXELS
from clbench.errors import UsageError
from clbench.phrases import some

Pixels = NDArray[np.uint8]
Example = tuple[int | str, Pixels]  # a class's number or name; height, width, channel
Size = tuple[int, int]  # height, width

# HEIC and JPEG XL need a Pillow plugin. Listing them gets them reported, not passed over.
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif", ".jxl"),
)


def image_files(folder: Entry) -> list[Entry]:
    return [file for file in folder.files() if file.name.lower().endswith(_SUFFIXES)]


def read_images(
    files: Iterable[tuple[int | str, Entry]], channels: int, size: Size | None
) -> Iterator[Example]:
    """Decode labelled files, and report all the unreadable ones together."""
    failures = []
    for label, file in sorted(files, key=lambda pair: pair[1].position):
        try:
            with file.open() as stream:
                pixels = decode(stream, channels, size, file)
        except UsageError as error:
            failures.append(str(error))
        else:
            yield label, pixels
    if failures:
        raise UsageError(some(failures, "\n"))


def decode(stream: IO[bytes], channels: int, size: Size | None, subject: object) -> Pixels:
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of odd metadata and large images
        try:
            image = Image.open(stream)
        except UnidentifiedImageError:
            raise ValueError("it is empty, or in no image format that Pillow knows") from None
        PIXELS.enforce(image.width * image.height, subject)
        return to_pixels(image, channels, size)


def to_pixels(image: Image.Image, channels: int, size: Size | None) -> Pixels:
    image = _opaque(_eight_bit(ImageOps.exif_transpose(image)))
    image = image.convert("L" if channels == 1 else "RGB")
    if size:
        image = image.resize(size[::-1], Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image))


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white instead of scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
        raise ValueError("its values have no fixed range; save it with 8 or 16 bits a channel")
    return Image.fromarray((values >> 8).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
