"""TinyImageNet (Stanford CS231n). Its labelled `val` images are the test split."""

import random
from collections.abc import Sequence

from clbench import Settings
from clbench.data import Copy, Download, Entry, Normalisation, SplitBenchmark
from clbench_datasets.imagenet import NORMALISATION, ImageNetSubset, listed_images


class TinyImageNetSource(ImageNetSubset):
    name, title = "tinyimagenet", "TinyImageNet"
    shape = (3, 64, 64)
    class_count = 200
    sizes = (100_000, 10_000)
    downloads = (
        Download(
            "tiny-imagenet-200.zip",
            "md5:90528d7ca1a48142e341f4ef8d21d0de",
            ("http://cs231n.stanford.edu/",),
        ),
    )
    advice = (
        "clbench reads tiny-imagenet-200, packed or not, with val/ as published or sorted into "
        "class folders, and Hugging Face's Parquet files."
    )

    def find(self, folder: Entry) -> Copy | None:
        copy = super().find(folder)
        if copy and "test" not in copy and (val := folder.folder("val")):
            files = listed_images([val.require("val_annotations.txt")], val)
            return {**copy, "test": self.images(files)}
        return copy


class TinyImageNet(SplitBenchmark[Settings]):
    """TinyImageNet: 40 tasks of 5 classes at 64×64, in an order that follows the seed."""

    sources = (TinyImageNetSource(),)
    task_count = 40
    norm, tie_break = "batch", "earlier"
    crop_padding = 4
    flip = True

    def class_order(self, seed: int) -> Sequence[int]:
        order = list(range(200))
        random.Random(seed).shuffle(order)
        return order

    def normalisation(self, task: int) -> Normalisation:
        return NORMALISATION
