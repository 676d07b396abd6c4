"""TinyImageNet (Stanford CS231n). Its labelled `val` images are the test split."""

import random
from collections.abc import Iterable, Iterator, Sequence

from clbench import UsageError
from clbench.data import ClassSplit, Copy, Download, Entry, Example, Normalisation, Prepared
from clbench_datasets.imagenet import NORMALISATION, ImageNetSubset, ShuffledClasses, listed_images

# Hugging Face's copy has other WordNet ids for these classes, which would renumber nearly all.
_OFFICIAL_IDS = {
    "n02666347": "n02666196",
    "n03373237": "n02190166",
    "n04465666": "n04465501",
    "n04598010": "n04597913",
    "n07056680": "n04067472",
    "n07646821": "n01855672",
    "n07647870": "n03250847",
    "n07657664": "n07579787",
    "n07975909": "n02206856",
    "n08496334": "n02730930",
    "n08620881": "n03976657",
    "n08742578": "n02085620",
    "n12520864": "n02906734",
    "n13001041": "n07734744",
    "n13652335": "n03804744",
    "n13652994": "n02999410",
    "n13719102": "n01945685",
    "n14991210": "n07747607",
}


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
            copy = {**copy, "test": self.images(files)}
        return copy and {split: _with_official_ids(examples) for split, examples in copy.items()}

    def check(self, data: Prepared) -> None:
        for name in data.class_names:
            if name in _OFFICIAL_IDS or not self.is_class(name):
                raise UsageError(
                    f"its class {name} is not an official WordNet id, "
                    "so its tasks would not be the published ones."
                )
        super().check(data)


def _with_official_ids(examples: Iterable[Example]) -> Iterator[Example]:
    return ((_OFFICIAL_IDS.get(str(key).lower(), key), pixels) for key, pixels in examples)


class TinyImageNet(ClassSplit[ShuffledClasses]):
    """TinyImageNet: 40 tasks of 5 classes at 64×64, in an order that follows the seed."""

    Options = ShuffledClasses
    sources = (TinyImageNetSource(),)
    usual_task_count = 40
    norm, tie_break = "batch", "earlier"
    crop_padding = 4
    flip = True

    def shuffled(self, seed: int) -> Sequence[int]:
        order = list(range(200))
        random.Random(seed).shuffle(order)
        return order

    def normalisation(self, task: int) -> Normalisation:
        return NORMALISATION
