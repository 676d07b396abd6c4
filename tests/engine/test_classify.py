"""A kept model prepares image files as the import did."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import clbench
from clbench import UsageError
from clbench.engine.task_loop import Run
from clbench_datasets.digits import Digits
from helpers import planned_jobs

QUICK = {"methods": "finetune", "backbone": "mlp", "seeds": 1, "tasks": 1}


def kept(**options):
    clbench.run(keep_model=True, **QUICK | options)
    return clbench.load_model(*Path("results").rglob("model.safetensors"))


def picture(kind, random):
    exif = Image.Exif()
    if kind == "12 bits":
        return Image.fromarray(random.randint(100, 4000, (20, 30)).astype("uint16")), exif
    exif[274] = 6  # on its side
    return Image.fromarray(random.randint(256, size=(20, 30, 4)).astype("uint8")), exif


@pytest.mark.parametrize("kind", ["12 bits", "turned and transparent"])
def test_a_file_gets_the_logits_of_its_imported_pixels(cli, kind):
    random = np.random.RandomState(0)
    for split, count in (("train", 4), ("test", 1)):
        for name in ("ant", "bee"):
            (folder := Path("photos", split, name)).mkdir(parents=True)
            for index in range(count):
                image, exif = picture(kind, random)
                image.save(folder / f"{index}.png", exif=exif)
    clbench.prepare("photos")  # so that the model learns the scale from the cache
    model = kept(dataset="photos")
    test = Run(*planned_jobs(dataset="photos", **QUICK)).benchmark.load(0, 0).test
    imported = test.pixels[test.labels.argsort()].transpose(0, 3, 1, 2)

    files = sorted(Path("photos/test").rglob("*.png"))
    assert torch.equal(model.predict(files, 0), model.predict(imported, 0))
    assert torch.equal(model.predict(map(Image.open, files), 0), model.predict(imported, 0))
    assert model.classify(np.array(files, object), 0) == model.classify(imported, 0)
    assert model.classify(str(files[1]), 0) == model.classify(imported, 0)[1:]


def test_what_it_cannot_prepare_is_refused(cli):
    model = kept()
    Image.new("RGB", (30, 20)).save("colour.jpg")
    Image.new("I;16", (8, 8)).save("deep.png")
    assert model.predict("colour.jpg", 0).shape == (1, 2)
    for images, message in [("deep.png", "16 bits"), ("no.png", "no.png"), ([], "at least one")]:
        with pytest.raises(UsageError, match=message):
            model.classify(images, 0)


def test_a_benchmark_that_changes_its_images_takes_no_files(cli):
    class Inverted(Digits):
        def transform(self, pixels, task):
            return 255 - pixels

    with pytest.raises(UsageError, match="does not know how inverted prepared"):
        kept(dataset=Inverted).classify(Image.new("L", (8, 8)), 0)
