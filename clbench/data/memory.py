"""Tensors, arrays or a torch Dataset as a benchmark. Nothing of them is cached."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from clbench.core.errors import UsageError
from clbench.data.canonical import Prepared, arrange
from clbench.data.classes import ClassOptions
from clbench.data.depth import common_scale, deep_values, on_full_range
from clbench.data.entry import reading
from clbench.data.importing import announce
from clbench.data.manifest import Manifest
from clbench.data.own import OwnBenchmark, OwnSource
from clbench.data.pictures import Example, Pixels, Scaling, to_pixels
from clbench.data.source import Source

_SMALLEST_FOR_RESNET = 16
_DIMMEST_FLOATS = 16 / 255


class MemoryBenchmark(OwnBenchmark[ClassOptions]):
    Options = ClassOptions
    data: Prepared

    def prepare(self, paths: Sequence[Path] = ()) -> None:
        pass

    def _open(self, source: Source) -> Prepared:
        return self.data

    def _copies(self) -> dict[str, tuple[Manifest, ...]]:
        return {}


def from_tensors(
    images: Any,
    labels: Any,
    test_images: Any = None,
    test_labels: Any = None,
    *,
    name: str = "tensors",
    class_names: Sequence[str] | None = None,
) -> type[MemoryBenchmark]:
    """A benchmark of images (N×H×W, N×C×H×W or N×H×W×C) and their labels.

    Values are integers from 0 to 255 or floats from 0 to 1. Without test images, a fifth of each
    class is held out. `class_names[label]` names a class.
    """
    train = _paired(images, labels)
    has_test = test_images is not None or test_labels is not None
    test = _paired(test_images, test_labels) if has_test else None
    return from_dataset(train, test, name=name, class_names=class_names)


def from_dataset(
    train: Any,
    test: Any = None,
    *,
    name: str = "dataset",
    class_names: Sequence[str] | None = None,
    image_size: int | None = None,
) -> type[MemoryBenchmark]:
    """A benchmark of datasets whose items are (image, label), each of which is read once.

    An image is a PIL image, or a tensor as in `from_tensors`. With `image_size`, all become RGB
    squares of that side; without, they must share one shape.
    """
    copy, scale = _read(
        {"all": train} if test is None else {"train": train, "test": test}, name, image_size
    )
    if not (training := next(iter(copy.values()))):
        raise UsageError(f"{name} has no training images.")
    height, width, channels = training[0][1].shape
    source = OwnSource()
    source.title, source.shape, source.scale = name, (channels, height, width), scale
    with tempfile.TemporaryFile() as scratch:
        data = arrange(copy, scratch, source)
        del copy, training  # so that memory never holds the pixels twice
        data = replace(data, pixels=np.array(data.pixels), class_names=_named(data, class_names))
    source.class_names, source.class_count = data.class_names, len(data.class_names)
    announce(name, data)
    members = {
        "__doc__": "Your own images, from Python.",
        "name": name,
        "data": data,
        "sources": (source,),
        "backbone": "resnet18" if min(source.shape[1:]) >= _SMALLEST_FOR_RESNET else "mlp",
    }
    return type("OwnImages", (MemoryBenchmark,), members)


def _paired(images: Any, labels: Any) -> Iterable[tuple[Any, Any]]:
    counts = [0 if values is None else len(values) for values in (images, labels)]
    if counts[0] != counts[1]:
        raise UsageError(f"there are {counts[0]:,} images but {counts[1]:,} labels.")
    return zip(images, labels, strict=True)


def _read(
    datasets: dict[str, Any], name: str, size: int | None
) -> tuple[dict[str, list[Example]], tuple[int, int] | None]:
    copy: dict[str, list[Example]] = {split: [] for split in datasets}
    waiting = []  # 16-bit images, whose scale depends on all of them
    brightest_float = 0.0
    for split, dataset in datasets.items():
        with reading(f"the test split of {name}" if split == "test" else name):
            for index, (image, label, *_) in enumerate(_items(dataset)):
                if not isinstance(image, Image.Image):
                    image = _array(image)
                    if image.dtype.kind == "f":
                        brightest_float = max(brightest_float, image.max())
                elif deep_values(image) is not None:
                    waiting.append((split, index, _label(label), image.copy()))
                    continue
                copy[split].append((_label(label), _pixels(image, size)))
    if 0 < brightest_float < _DIMMEST_FLOATS:
        raise UsageError(
            f"the floats of {name} reach only {brightest_float:.2g}, which 8 bits would make "
            "nearly black. Scale them to run from 0 to 1."
        )
    if not waiting:
        return copy, None
    deep = ((f"image {i}", np.asarray(image, np.uint16)) for _, i, _, image in waiting)
    scale = common_scale(deep, name)
    for split, _, label, image in waiting:
        copy[split].append((label, _pixels(image, size, scale.apply)))
    return copy, (scale.black, scale.step)


def _items(dataset: Any) -> Iterator[Any]:
    if hasattr(dataset, "__iter__"):
        items: Iterator[Any] = iter(dataset)
        return items
    # Iterating a map-style Dataset directly would ignore its length.
    return (dataset[index] for index in range(len(dataset)))


def _label(label: Any) -> int | str:
    value = _array(label)
    if value.size == 1 and value.dtype.kind == "U":
        return str(value.item())
    if value.size != 1 or value.item() != int(value.item()):
        raise ValueError(f"a label must be one whole number or a name, not {value}")
    return int(value.item())


def _pixels(image: Any, size: int | None, scale: Scaling = on_full_range) -> Pixels:
    if not isinstance(image, Image.Image):
        values = _channels_last(_eight_bit(image))
        if not size:
            return values
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    if size:
        return to_pixels(image, 3, (size, size), scale)
    return to_pixels(image, 1 if Image.getmodebase(image.mode) == "L" else 3, None, scale)


def _eight_bit(values: Any) -> Pixels:
    top = 255 if values.dtype.kind in "iu" else 1
    slack = 1e-4  # resizing in floats overshoots a little
    if not -slack <= values.min() <= values.max() <= top + slack:
        raise ValueError(
            f"an image has {values.dtype} values from {values.min():g} to {values.max():g}. Give "
            "integers from 0 to 255 or floats from 0 to 1, and leave normalising to clbench"
        )
    scaled: Pixels = np.rint(values * (255 / top)).astype(np.uint8)
    return scaled


def _channels_last(values: Pixels) -> Pixels:
    if values.ndim == 2:
        return values[..., None]
    if values.ndim == 3 and values.shape[0] in (1, 3):
        return values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] in (1, 3):
        return values
    raise ValueError(f"an image has shape {values.shape}, not H×W with 1 or 3 channels")


def _array(values: Any) -> Any:
    if hasattr(values, "detach"):  # a tensor, perhaps on a GPU or in a type that numpy lacks
        values = (values.float() if values.is_floating_point() else values).detach().cpu().numpy()
    return np.asarray(values)


def _named(data: Prepared, class_names: Sequence[str] | None) -> tuple[str, ...]:
    if class_names is None:
        return data.class_names
    names = {str(label): str(name) for label, name in enumerate(class_names)}
    if unnamed := [label for label in data.class_names if label not in names]:
        raise UsageError(f"class_names has no name for the label {unnamed[0]}.")
    if len(set(names.values())) < len(names):
        raise UsageError("class_names has a name twice.")
    return tuple(names[label] for label in data.class_names)
