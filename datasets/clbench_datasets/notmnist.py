"""notMNIST_small (Bulatov, 2011): the letters A to J in many fonts, kept at 32×32."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clbench import UsageError
from clbench.data import Copy, Download, Entry, Example, Prepared, Source
from clbench_datasets.mnist import recognised

_EMPTY_FILES = {
    ("A", "RGVtb2NyYXRpY2FCb2xkT2xkc3R5bGUgQm9sZC50dGY=.png"),
    ("F", "Q3Jvc3NvdmVyIEJvbGRPYmxpcXVlLnR0Zg==.png"),
}
_HAT_FILES = {"train": "notmnist_train.pkl", "test": "notmnist_test.pkl"}


class NotMnistSource(Source):
    name, title = "notmnist", "notMNIST"
    shape = (1, 32, 32)
    class_count = 10
    class_names = tuple("ABCDEFGHIJ")
    test_share = 1 / 10
    downloads = (
        Download(
            "notMNIST_small.tar.gz",
            "md5:c9890a473a9769fda4bdf314aaf500dd",
            (
                "http://yaroslavvb.com/upload/notMNIST/",
                "https://commondatastorage.googleapis.com/books1000/",
            ),
        ),
    )
    advice = "clbench reads notMNIST_small's folders, HAT's pickles, and Parquet files."

    total = 18_724  # copies split it in different ways

    def find(self, folder: Entry) -> Copy | None:
        if any(map(folder.file, _HAT_FILES.values())):
            return {split: _hat(folder.require(name)) for split, name in _HAT_FILES.items()}
        copy = self.parquet(folder)
        copy = recognised(copy, brightness=0.42) if copy else self.class_folders(folder)
        return copy and {split: _enlarged(examples) for split, examples in copy.items()}

    def images(self, files: Iterable[tuple[int | str, Entry]]) -> Iterator[Example]:
        return super().images(
            (letter, file)
            for letter, file in files
            if (str(letter).upper(), file.name) not in _EMPTY_FILES
        )

    def hold_out(self, labels: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.arange(len(labels)) >= int((1 - self.test_share) * len(labels))

    def check(self, data: Prepared) -> None:
        # HAT's pickles keep the empty files, as black images.
        if len(data.pixels) not in (self.total, self.total + len(_EMPTY_FILES)):
            raise UsageError(
                f"it has {len(data.pixels):,} images, where notMNIST_small has {self.total:,}."
            )
        super().check(data)


def _hat(file: Entry) -> Iterator[Example]:
    with file.unpickled() as content:
        pixels = content["features"].transpose(0, 2, 3, 1)
        yield from zip(map(int, content["labels"]), pixels, strict=True)


def _enlarged(examples: Iterable[Example]) -> Iterator[Example]:
    for label, pixels in examples:
        image = Image.fromarray(pixels[..., 0]).resize((32, 32), Image.Resampling.LANCZOS)
        yield label, np.asarray(image)[..., None]
