"""Image files of every mode and depth keep their picture."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from clbench import UsageError
from clbench.data import Source, from_dataset
from clbench.data.folder import image_folder
from data.copies import assert_holds, changed, class_folders, imported, png, splits, write

COLOUR = splits(2, (32, 32, 3), each=(3, 1))
GREY = splits(2, (32, 32, 1), each=(3, 1))


def prepared(path, cache, **options):
    cls = image_folder(path)
    made = cls(cls.Options(**options), cache)
    made.prepare()
    return made


def mapped(data, change):
    return {split: (change(pixels), labels) for split, (pixels, labels) in data.items()}


def as_colour(data):
    return mapped(data, lambda pixels: pixels.repeat(3, axis=3))


def deep(data, step=1, black=0):
    return mapped(data, lambda pixels: pixels.astype(np.uint16) * step + black)


def deep_colour_png(pixels):
    """Pillow cannot write one."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">2I5B", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = (header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.fixture
def read_back(cache, files):
    """Imports whatever a test has put in `files / "test/a"`."""
    class_folders(files, COLOUR, "ab")
    next(files.glob("test/a/*")).unlink()

    def read(**options):
        test = prepared(files, cache, **options).load(0, 0).test
        return test.pixels[test.labels == 0]

    return read


def test_every_image_mode_gives_the_same_pixels(files, read_back):
    grey = np.random.default_rng(0).integers(0, 255, (24, 40), np.uint8)
    grey[:4] = 255
    image, folder = Image.fromarray(grey), files / "test/a"
    for mode, suffix in {"L": "gif", "P": "png", "RGB": "bmp", "LA": "png", "CMYK": "tif"}.items():
        image.convert(mode).save(folder / f"{mode}.{suffix}")
    clear = np.dstack([np.where(grey == 255, 0, grey)] * 3 + [np.uint8(255) * (grey < 255)])
    Image.fromarray(clear).save(folder / "transparent.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = np.rot90(grey)
    for suffix in ("png", "tif"):
        Image.fromarray(turned).save(folder / f"turned.{suffix}", exif=exif)
        Image.fromarray(turned.astype(np.uint16) * 257).save(folder / f"deep.{suffix}", exif=exif)

    expected = np.asarray(image.convert("RGB").resize((20, 20), Image.Resampling.LANCZOS))
    assert np.array_equal(read_back(image_size=20), [expected] * 10)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_odd_exif_tag_does_not_stop_an_image_from_being_turned(files, read_back, orientation):
    image, path = Image.fromarray(COLOUR["test"][0][0]), files / "test/a/camera.jpg"
    turned = struct.pack("<HHIHH", 274, 3, 1, orientation, 0)
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"72")

    def save(*tags):
        header = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags))
        image.save(path, exif=header + b"".join(tags) + bytes(4))

    save(turned)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    save(turned, resolution_as_text)
    assert np.array_equal(read_back(), [expected])


def test_unreadable_exif_is_ignored(files, read_back):
    pixels = COLOUR["test"][0][0]
    Image.fromarray(pixels).save(files / "test/a/scan.png", exif=b"not EXIF at all")
    assert np.array_equal(read_back(), [pixels])


def test_a_white_drawing_on_nothing_is_not_lost(files, read_back):
    ink = GREY["test"][0][0]
    write(files / "test/a/icon.png", png(np.dstack([np.full_like(ink, 255)] * 3 + [ink])))
    assert np.array_equal(read_back(), [ink.repeat(3, axis=2)])


@pytest.mark.parametrize(("step", "black"), [(1, 0), (16, 0), (257, 0), (4, 31_744)])
def test_sixteen_bits_keep_the_picture_in_any_part_of_the_range(cache, files, step, black):
    data = deep(GREY, step, black)
    assert_holds(prepared(class_folders(files, data, "ab"), cache), as_colour(GREY))
    pairs = [
        [(Image.fromarray(image[..., 0]), label) for image, label in zip(*part, strict=True)]
        for part in data.values()
    ]
    cls = from_dataset(*pairs)
    assert_holds(cls(cls.Options(), cache), GREY)


@pytest.mark.parametrize("step", [1, 16, 257])
def test_sixteen_bit_colour_keeps_the_picture(cache, files, step):
    for split, part in deep(COLOUR, step).items():
        for index, (image, label) in enumerate(zip(*part, strict=True)):
            write(files / split / "ab"[label] / f"{index}.png", deep_colour_png(image))
    assert_holds(prepared(files, cache), COLOUR)


def test_a_dim_split_stays_dim(cache, files):
    data = GREY | {"train": (GREY["train"][0] // 8, GREY["train"][1])}
    assert_holds(prepared(class_folders(files, deep(data, 16), "ab"), cache), as_colour(data))


def test_eight_and_sixteen_bits_mix(cache, files):
    data = GREY | {"test": deep(GREY, 16)["test"]}
    assert_holds(prepared(class_folders(files, data, "ab"), cache), as_colour(GREY))


def test_a_hot_pixel_does_not_set_the_scale(cache, files):
    data = deep(GREY)
    data["train"][0][:, 3, 3] = 65_535
    expected = mapped(data, lambda pixels: pixels.clip(0, 255).astype(np.uint8))
    assert_holds(prepared(class_folders(files, data, "ab"), cache), as_colour(expected))


def test_sixteen_bit_images_that_share_no_scale_are_refused(cache, files):
    class_folders(files, deep(GREY) | {"test": deep(GREY, 257)["test"]}, "ab")
    with pytest.raises(
        UsageError, match=r"^the 16-bit images .* share no scale: .*\.png.* bits\.$"
    ):
        prepared(files, cache)


def test_a_named_dataset_refuses_sixteen_bits_that_would_go_black(cache, files):
    source = changed(Source(), name="scans", title="Scans", shape=(1, 32, 32), class_count=2)
    assert_holds(imported(cache, source, class_folders(files, deep(GREY, 257), "ab")), GREY)
    with pytest.raises(UsageError, match="its 16-bit values only run from 0 to 254"):
        imported(cache, source, class_folders(files, deep(GREY), "ab"))
