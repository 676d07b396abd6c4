"""Turning image files of any mode into 8-bit pixels."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from clbench.core.errors import UsageError
from clbench.core.text import some
from clbench.data.depth import Deep, NoCommonScale, deep_values, on_full_range
from clbench.data.entry import Entry
from clbench.data.limits import PIXELS

Pixels = NDArray[np.uint8]
Example = tuple[int | str, Pixels]  # a class's number or name; height, width, channel
Size = tuple[int, int]  # height, width
Scaling = Callable[[Deep], Pixels]

# HEIC and JPEG XL need a Pillow plugin. Listing them gets them reported, not passed over.
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif", ".jxl"),
)
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_image(file: Entry) -> bool:
    return file.name.lower().endswith(_SUFFIXES)


def image_files(folder: Entry) -> list[Entry]:
    return list(filter(is_image, folder.files()))


def read_images(
    files: Iterable[tuple[int | str, Entry]],
    channels: int,
    size: Size | None,
    scale: Scaling = on_full_range,
    centre_crop: bool = False,
) -> Iterator[Example]:
    """Decode labelled files, and report all the unreadable ones together."""
    failures = []
    for label, file in sorted(files, key=lambda pair: pair[1].position):
        try:
            with file.open() as stream:
                pixels = decode(stream, channels, size, file, scale, centre_crop)
        except NoCommonScale:
            raise
        except UsageError as error:
            failures.append(str(error))
        else:
            yield label, pixels
    if failures:
        raise UsageError(some(failures, "\n"))


def deep_images(files: Iterable[Entry]) -> Iterator[tuple[Entry, Deep]]:
    """The 16-bit images among `files`. Unreadable ones are left for `read_images` to report."""
    for file in files:
        values = None
        with suppress(UsageError), file.open() as stream, _opened(stream, file) as image:
            values = deep_values(image, stream)
        if values is not None:
            yield file, values


def decode(
    stream: IO[bytes],
    channels: int,
    size: Size | None,
    subject: object,
    scale: Scaling = on_full_range,
    centre_crop: bool = False,
) -> Pixels:
    with _opened(stream, subject) as image:
        return to_pixels(image, channels, size, scale, stream, centre_crop)


def to_pixels(
    image: Image.Image,
    channels: int,
    size: Size | None,
    scale: Scaling = on_full_range,
    stream: IO[bytes] | None = None,
    centre_crop: bool = False,
) -> Pixels:
    deep = deep_values(image, stream)
    turn = _turn(image)
    if deep is not None:
        original, image = image, Image.fromarray(scale(deep))
        if original.mode == "RGBA":
            image.putalpha(original.getchannel("A"))
    if turn is not None:
        image = image.transpose(turn)
    image = _opaque(image).convert("L" if channels == 1 else "RGB")
    if size and centre_crop:
        image = _centre(image, *size)
    elif size:
        image = image.resize(size[::-1], Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image))


def _centre(image: Image.Image, height: int, width: int) -> Image.Image:
    """Resize to cover the size, and crop. It rounds as torchvision's Resize and CenterCrop do."""
    full_width = max(width, height * image.width // image.height)
    full_height = max(height, width * image.height // image.width)
    if full_width * full_height > PIXELS.most:
        raise ValueError(f"at {image.width}×{image.height} pixels, it is too thin to resize")
    left, top = round((full_width - width) / 2), round((full_height - height) / 2)
    resized = image.resize((full_width, full_height), Image.Resampling.BICUBIC)
    return resized.crop((left, top, left + width, top + height))


@contextmanager
def _opened(stream: IO[bytes], subject: object) -> Iterator[Image.Image]:
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of odd metadata and large images
        try:
            image = Image.open(stream)
        except UnidentifiedImageError:
            raise ValueError("it is empty, or in no image format that Pillow knows") from None
        PIXELS.enforce(image.width * image.height, subject)
        yield image


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on any odd one."""
    image.load()
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # the pixels are sound, whatever the metadata is
        return None


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    is_white_drawing = on_white.convert("L").getextrema() == (255, 255)
    if is_white_drawing and image.getchannel("A").getbbox():
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
    return on_white
