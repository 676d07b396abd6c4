"""MNIST (LeCun et al., 1998) and Fashion-MNIST (Xiao et al., 2017), whose files look alike."""

import gzip
import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from clbench import UsageError
from clbench.data import Copy, Download, Entry, Example, OtherDataset, Source

_IDX_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_MOST_IDX_ITEMS = 1_000_000
_BRIGHTNESS_TOLERANCE = 0.04


def recognised(copy: Copy, brightness: float) -> Copy:
    """Tell datasets of 28×28 grey images apart by the mean brightness of their test images."""
    if not (test := list(copy.get("test", ()))):
        return copy
    if (shape := test[0][1].shape) != (28, 28, 1):
        raise OtherDataset(f"its images are {shape[0]}×{shape[1]}, not 28×28.")
    found = np.mean([pixels.mean() for _, pixels in test]) / 255
    if abs(found - brightness) > _BRIGHTNESS_TOLERANCE:
        raise OtherDataset(
            f"its images have a mean brightness of {found:.2f}, not {brightness:.2f} "
            "(MNIST has 0.13, Fashion-MNIST 0.29 and notMNIST 0.42)."
        )
    return {**copy, "test": test}


def _downloads(mirrors: tuple[str, ...], *md5s: str) -> tuple[Download, ...]:
    files = zip(_IDX_NAMES, md5s, strict=True)
    return tuple(Download(f"{name}.gz", f"md5:{md5}", mirrors) for name, md5 in files)


def _spellings(name: str) -> list[str]:
    return [stem + end for stem in (name, name.replace("-idx", ".idx")) for end in ("", ".gz")]


def _idx_array(file: Entry, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    with file.open() as raw:
        stream = gzip.GzipFile(fileobj=raw) if file.name.lower().endswith(".gz") else raw
        header = struct.Struct(f">{2 + len(shape)}I")
        magic, count, *found = header.unpack(stream.read(header.size).ljust(header.size))
        if magic != 0x801 + len(shape) or tuple(found) != shape or count > _MOST_IDX_ITEMS:
            raise ValueError("its header is not that of MNIST's IDX files")
        size = count * int(np.prod(shape))
        if len(data := stream.read(size + 1)) != size:
            raise ValueError(f"it does not hold the {count:,} items that its header promises")
        return np.frombuffer(data, np.uint8).reshape(count, *shape)


def _idx_examples(images: Entry, labels: Entry) -> Iterator[Example]:
    pixels, classes = _idx_array(images, (28, 28)), _idx_array(labels, ())
    if len(pixels) != len(classes):
        raise UsageError(f"{images} has {len(pixels):,} images for {len(classes):,} labels.")
    yield from zip(classes.tolist(), pixels[..., None], strict=True)


class _MnistLike(Source):
    shape = (1, 28, 28)
    class_count = 10
    sizes = (60_000, 10_000)
    advice = (
        "clbench reads the four IDX files, gzipped or not, {train,test}/CLASS/ folders, "
        "and Hugging Face's Parquet files."
    )

    brightness: float

    def find(self, folder: Entry) -> Copy | None:
        copy = self._idx(folder) or super().find(folder)
        return copy and recognised(copy, self.brightness)

    def is_class(self, name: str) -> bool:
        return name in set("0123456789") or super().is_class(name)

    def _idx(self, folder: Entry) -> Copy | None:
        if not any(folder.file(*_spellings(name)) for name in _IDX_NAMES):
            return None
        files = [folder.require(*_spellings(name)) for name in _IDX_NAMES]
        return {"train": _idx_examples(*files[:2]), "test": _idx_examples(*files[2:])}


class MnistSource(_MnistLike):
    name, title = "mnist", "MNIST"
    class_names = tuple("0123456789")
    brightness = 0.13
    downloads = _downloads(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    )


class FashionMnistSource(_MnistLike):
    name, title = "fashion_mnist", "Fashion-MNIST"
    class_names = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )
    balanced = True
    brightness = 0.29
    fingerprints = (
        "989cc2261976bc9acabe9650d9ff14fd2e7808baad4197fa53f97c70a6adfe9e",
        "871a68ce0ff9c30eafd64bcb65ff26f2eda8345f80ca4c9ba8e1fe73a4682ada",
    )
    downloads = _downloads(
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    )
