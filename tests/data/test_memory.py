"""Tensors and Datasets from Python."""

import numpy as np
import pytest
from PIL import Image

from clbench import UsageError
from clbench.data import from_dataset, from_tensors
from clbench.data.folder import image_folder
from data.copies import assert_holds, class_folders, content, splits

DATA = splits(4, (32, 32, 3), each=(5, 1))
PIXELS, LABELS = DATA["train"]


def made(cls, cache, **options):
    benchmark = cls(cls.Options(**options), cache)
    benchmark.prepare()
    return benchmark


def test_every_form_gives_what_a_folder_gives(cache, files):
    import torch

    class Pictures(torch.utils.data.Dataset):
        def __init__(self, pixels, labels):
            self.pixels, self.labels = pixels, labels

        def __len__(self):
            return len(self.labels)

        def __getitem__(self, index):
            index %= len(self)
            return Image.fromarray(self.pixels[index]), "abcd"[self.labels[index]]

    floats = [
        (torch.tensor(x).permute(0, 3, 1, 2) / 255, torch.tensor(y)) for x, y in DATA.values()
    ]
    forms = [
        from_tensors(*DATA["train"], *DATA["test"]),
        from_tensors(*floats[0], *floats[1]),
        from_dataset(*(torch.utils.data.TensorDataset(*pair) for pair in floats)),
        from_dataset(*(Pictures(*pair) for pair in DATA.values())),
    ]
    fingerprints = {made(form, cache).fingerprint() for form in forms}
    assert_holds(made(forms[1], cache, tasks=1), DATA)
    assert not cache.exists()
    assert fingerprints == {
        made(image_folder(class_folders(files, DATA, "abcd")), cache).fingerprint()
    }


def test_small_grey_images_with_sparse_labels(cache):
    cls = from_tensors(PIXELS[:, :8, :6, 0], LABELS * 4, name="mine", class_names="abcdefghijklm")
    benchmark = made(cls, cache)
    assert (cls.name, benchmark.shape, benchmark.backbone) == ("mine", (1, 8, 6), "mlp")
    assert [plan.class_names for plan in benchmark.plan(0)] == [("a", "e"), ("i", "m")]
    assert [len(part.labels) for part in benchmark.load(0, 1)] == [6, 2, 2]


def test_repeated_images_land_in_one_split(cache):
    twice = from_tensors(np.concatenate([PIXELS] * 2), np.concatenate([LABELS] * 2))
    assert content(*made(twice, cache, tasks=1).load(0, 0)) == content(DATA["train"])
    everything = map(np.concatenate, zip(*DATA.values(), strict=True))
    assert_holds(made(from_tensors(*everything, *DATA["test"]), cache, tasks=1), DATA)


def test_mixed_sizes_need_an_image_size(cache):
    mixed = [(x[: 10 + index], y) for index, (x, y) in enumerate(zip(PIXELS, LABELS, strict=True))]
    assert made(from_dataset(mixed, image_size=16), cache).shape == (3, 16, 16)
    with pytest.raises(UsageError, match=r"image 1 .* \(11, 32, 3\)"):
        from_dataset(mixed)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((PIXELS / 255 - 0.5, LABELS), "leave normalising to clbench"),
        ((PIXELS / 65_535, LABELS), "reach only 0.0039, .* nearly black"),
        ((PIXELS * np.nan, LABELS), "from nan to nan"),
        ((PIXELS, LABELS[1:]), "20 images but 19 labels"),
        ((PIXELS, LABELS, PIXELS), "20 images but 0 labels"),
        ((PIXELS, np.eye(4)[LABELS]), "one whole number"),
        ((PIXELS.reshape(20, -1), LABELS), r"shape \(3072,\)"),
        ((PIXELS, LABELS * 0), "at least two classes"),
        ((PIXELS, LABELS, ~PIXELS, LABELS % 3), r"test split .* 3 \(0\)"),
        ((PIXELS, LABELS, PIXELS, LABELS), "without repeats and test images"),
        (([], []), "no training images"),
    ],
)
def test_bad_tensors_get_their_cause(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        from_tensors(*arguments)
