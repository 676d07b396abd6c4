"""Putting a dataset in an order, and under a fingerprint, that depend on its content alone.

An example's digest is SHA-256 of its label (4 bytes, little-endian) and its pixels. The canonical
order sorts by digest, and a split's fingerprint is SHA-256 of its sorted digests.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clbench.core.errors import DamagedFile, UsageError
from clbench.core.names import folded, natural_order, spelling
from clbench.data.limits import BYTES
from clbench.data.mapped import each_image, take
from clbench.data.pictures import Example, Pixels
from clbench.data.repeats import unrepeated
from clbench.data.ticker import Ticker

if TYPE_CHECKING:
    from clbench.data.source import Source

Copy = Mapping[str, Iterable[Example]]
"""Examples under the keys "train" and "test" or, where there is no split by image, "all"."""

Labels = NDArray[np.int64]
Mask = NDArray[np.bool_]
Digests = NDArray[np.bytes_]


class OtherDataset(UsageError):
    """Files in a familiar layout turn out to hold another dataset. The search goes on."""


class Part(NamedTuple):
    """The training or the test split, in canonical order."""

    rows: NDArray[np.int64]  # where each example lies in the dataset's pixels
    labels: Labels
    digests: Digests

    @property
    def fingerprint(self) -> str:
        return sha256(self.digests.tobytes()).hexdigest()


@dataclass(frozen=True)
class Prepared:
    pixels: Pixels
    train: Part
    test: Part
    class_names: tuple[str, ...]
    scale: tuple[int, int] | None = None  # on which its 16-bit images were brought to 8

    @property
    def fingerprint(self) -> str:
        return sha256((self.train.fingerprint + self.test.fingerprint).encode()).hexdigest()

    def counts(self, part: Part) -> NDArray[np.int64]:
        return np.bincount(part.labels, minlength=len(self.class_names))

    def take(self, part: Part, chosen: Mask | slice) -> Pixels:
        """The pixels of some examples, checked because a mapped file can change under a run."""
        pixels = take(self.pixels, part.rows[chosen])
        if not np.array_equal(digests_of(pixels, part.labels[chosen]), part.digests[chosen]):
            raise DamagedFile("the data cache was damaged while in use. Repeat the command.")
        return pixels


def digests_of(images: Iterable[Pixels], labels: Labels) -> Digests:
    digests = (
        sha256(label.to_bytes(4, "little") + image.tobytes()).digest()
        for label, image in zip(labels.tolist(), images, strict=True)
    )
    return np.frombuffer(b"".join(digests), "S32")


def arrange(copy: Copy, scratch: IO[bytes], source: "Source") -> Prepared:
    """`copy` in canonical order, if it is whole. Its pixels lie in `scratch`, and not in memory."""
    title, shape = source.title, source.shape
    stored_shape = (shape[1], shape[2], shape[0])
    keys, in_test = _spool(copy, scratch, title, stored_shape)
    names, labels = _numbered(keys, source.class_names, title)
    pixels = np.memmap(scratch, np.uint8, "r", shape=(len(keys), *stored_shape))
    digests = digests_of(each_image(pixels), labels)
    order = np.argsort(digests, kind="stable")
    if source.drop_repeats:
        unlabelled = digests_of(each_image(pixels), np.zeros_like(labels))
        order = order[unrepeated(unlabelled, labels, in_test, title)[order]]
    tested = source.hold_out(labels[order]) if "all" in copy else in_test[order]
    train, test = (
        Part(rows, labels[rows], digests[rows]) for rows in (order[~tested], order[tested])
    )
    source.check(data := Prepared(pixels, train, test, names, source.scale))
    return data


def last_of_each_class(labels: Labels, share: float) -> Mask:
    chosen = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        chosen[rows[-max(1, round(share * len(rows))) :]] = True
    return chosen


def _spool(
    copy: Copy, scratch: IO[bytes], title: str, shape: tuple[int, int, int]
) -> tuple[list[int | str], Mask]:
    keys: list[int | str] = []
    in_test: list[bool] = []
    progress = Ticker(title, "images read")
    for split, examples in copy.items():
        if split not in ("train", "test", "all"):
            raise ValueError(f"{title} has a split {split!r}, not 'train', 'test' or 'all'")
        for key, image in examples:
            if image.shape != shape or image.dtype != np.uint8:
                raise (UsageError if keys else OtherDataset)(
                    f"image {len(keys):,} (class {key}) is {image.dtype} of shape {image.shape}, "
                    f"where {title} has uint8 of shape {shape}."
                )
            keys.append(key)
            in_test.append(split == "test")
            BYTES.enforce(len(keys) * image.size, title)
            scratch.write(image.tobytes())
            progress.update()
    if not keys:
        raise UsageError(f"there are no images of {title}.")
    scratch.flush()
    return keys, np.array(in_test)


def _numbered(
    keys: list[int | str], known: Sequence[str], title: str
) -> tuple[tuple[str, ...], Labels]:
    """Class names and each example's label. Without `known` names, classes go in name order."""
    spellings = {key: str(key) for key in keys}
    names = known or sorted(
        {folded(text): text for text in reversed(spellings.values())}.values(), key=natural_order
    )
    by_name = {folded(name): label for label, name in enumerate(names)}
    loosely = {str(label): label for label in range(len(names))}
    loosely |= {spelling(name): label for label, name in enumerate(names)}
    label_of: dict[int | str, int] = {}
    for key, text in spellings.items():
        if isinstance(key, str):
            label_of[key] = by_name.get(folded(text), loosely.get(spelling(text), -1))
        else:
            label_of[key] = key if known else by_name[text]
        if not 0 <= label_of[key] < len(names):
            raise UsageError(f"{text!r} is not one of the {len(names)} classes of {title}.")
    return tuple(names), np.array([label_of[key] for key in keys], np.int64)
