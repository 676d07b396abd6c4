"""MiniImageNet (Vinyals et al., 2016), with the images of Ravi and Larochelle (2017)."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from clbench.data import ClassSplit, Copy, Entry, Example, Normalisation
from clbench_datasets.imagenet import NORMALISATION, ImageNetSubset, ShuffledClasses, listed_images


class MiniImageNetSource(ImageNetSubset):
    name, title = "miniimagenet", "MiniImageNet"
    shape = (3, 84, 84)
    class_count = 100
    sizes = (50_000, 10_000)
    test_share = 1 / 6
    resize = True
    advice = (
        "Get the three mini-imagenet-cache-*.pkl files from "
        "https://www.kaggle.com/datasets/whitemoon/miniimagenet. clbench also reads TRGP's "
        "train.pkl and test.pkl, Ravi's CSV files beside images/, and {train,val,test}/WNID/."
    )

    def find(self, folder: Entry) -> Copy | None:
        if folder.file("mini-imagenet-cache-train.pkl"):
            files = [
                folder.require(*(f"mini-imagenet-cache-{split}.pkl" for split in spellings))
                for spellings in (["train"], ["val", "validation"], ["test"])
            ]
            return {"all": chain.from_iterable(map(_by_class, files))}
        if folder.file("train.pkl"):
            return {split: _by_image(folder.require(f"{split}.pkl")) for split in ("train", "test")}
        if folder.file("train.csv") and (images := folder.folder("images")):
            lists = [folder.require(f"{split}.csv") for split in ("train", "val", "test")]
            return {"all": self.images(listed_images(lists, images))}
        return super().find(folder)

    def choose_splits(self, found: Copy) -> Copy | None:
        # Three splits are the few-shot ones, which divide the classes and not the images.
        return {"all": chain(*found.values())} if len(found) == 3 else super().choose_splits(found)


def _by_class(file: Entry) -> Iterator[Example]:
    with file.unpickled() as content:
        for wnid, rows in content["class_dict"].items():
            yield from ((wnid, content["image_data"][row]) for row in rows)


def _by_image(file: Entry) -> Iterator[Example]:
    with file.unpickled() as content:
        pixels = map(np.asarray, content["images"])
        yield from zip(map(int, content["labels"]), pixels, strict=True)


class MiniImageNet(ClassSplit[ShuffledClasses]):
    """MiniImageNet: 20 tasks of 5 classes at 84×84, in an order that follows the seed."""

    Options = ShuffledClasses
    sources = (MiniImageNetSource(),)
    usual_task_count = 20
    norm, tie_break = "batch", "earlier"

    def normalisation(self, task: int) -> Normalisation:
        return NORMALISATION
