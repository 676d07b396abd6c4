"""A user's own folder."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from clbench import UsageError
from clbench.core.settings import validate
from clbench.data.folder import image_folder
from data.copies import assert_holds, class_folders, content, examples, png, splits, write

NAMES = ["ant", "bee2", "bee10", "train"]
DATA = splits(4, (32, 32, 3), each=(3, 1))


def opened(path, cache, **options):
    cls = image_folder(path)
    return cls(validate(cls.Options, options, "the folder"), cache)


def prepared(path, cache, **options):
    made = opened(path, cache, **options)
    made.prepare()
    return made


@pytest.fixture
def clean(files):
    return class_folders(files / "clean", DATA, NAMES)


def test_defaults(cache, clean):
    made = opened(clean, cache)
    assert (made.name, made.task_count, made.shape) == ("clean", 2, (3, 32, 32))
    assert made.fingerprint() is None
    assert not cache.exists()
    made.prepare()
    assert [plan.class_names for plan in made.plan(0)] == [("ant", "bee2"), ("bee10", "train")]
    assert_holds(opened(clean, cache, tasks=1), DATA)


def test_a_messy_copy_equals_a_clean_one(cache, files, clean, caplog):
    messy = files / "messy/wrapper"
    class_folders(messy, {"Train": DATA["train"]}, ["ant", "Bee2", "bee10", "train"], "a/{}.PNG")
    class_folders(messy, {"VALID": DATA["test"]}, [name.upper() for name in NAMES], "{}.jpg")
    picture = png(DATA["test"][0][0])
    strays = "Train/.ipynb_checkpoints/1.png Train/__MACOSX/1.png Train/ant/._1.png Train/cover.png"
    strays += " Train/ant/Thumbs.db Train/ant/notes.txt Train/docs/read.me test/unlabelled/1.png"
    for stray in strays.split():
        write(messy / stray, picture)
    (messy / "Train/ant/loop").symlink_to(messy / "Train")
    assert prepared(messy.parent, cache).fingerprint() == prepared(clean, cache).fingerprint()
    assert "docs" in caplog.text


def test_class_folders_alone_get_one_stratified_test_split(cache, files):
    everything = examples(4, 10, (32, 32, 3))
    made = prepared(class_folders(files, {"": everything}, NAMES), cache, tasks=1)
    assert content(*made.load(0, 0)) == content(everything)
    assert np.bincount(made.load(0, 0).test.labels).tolist() == [2, 2, 2, 2]
    assert content(made.load(0, 0).test) == content(made.load(1, 0).test)


def test_an_edit_is_noticed(cache, clean):
    first = prepared(clean, cache).fingerprint()
    assert opened(clean, cache).fingerprint() == first
    write(next(clean.glob("train/ant/*")), png(np.zeros((32, 32, 3), np.uint8)))
    assert opened(clean, cache).fingerprint() is None
    assert prepared(clean, cache).fingerprint() not in (None, first)


def test_a_clean_folder_keeps_its_fingerprint(cache, clean):
    assert (
        prepared(clean, cache).fingerprint().startswith("8e5a881607a4")
    )  # stored results rest on it


def test_an_import_names_its_classes_and_what_it_left_out(cache, clean, caplog):
    caplog.set_level("INFO", "clbench")
    picture = png(DATA["test"][0][0])
    for name in [
        "train/1.png",
        "train/2.png",
        "val/ant/1.png",
        "train/moth/1.dcm",
        "train/ant/1.raw",
    ]:
        write(clean / name, picture)
    prepared(clean, cache)
    for line in (
        "Its 4 classes (training + test images): ant (3 + 1), bee2 (3 + 1), bee10 (3 + 1), train",
        "images outside the classes in use: clean/train (2), clean/val/ant (1)",
        "other files outside the classes: clean/train/moth (1)",
        "files with no image suffix: clean/train/ant (1)",
    ):
        assert line in caplog.text.replace(os.sep, "/")
    assert "subfolders" not in caplog.text


def test_classes_that_merge_subfolders_are_named(cache, files, caplog):
    caplog.set_level("INFO", "clbench")
    class_folders(files, {"images": DATA["train"], "segmentations": DATA["test"]}, NAMES)
    prepared(files, cache)
    assert "images (10 + 2), segmentations (3 + 1)" in caplog.text
    assert re.search("one class, whatever its subfolders: .*images, .*segmentations", caplog.text)


def test_no_test_image_is_trained_on(cache, clean, caplog):
    whole = prepared(clean, cache).fingerprint()
    shutil.copy(next(clean.glob("test/ant/*")), clean / "train/ant/again.png")
    Image.open(next(clean.glob("test/bee2/*"))).save(clean / "train/ant/mislabelled.bmp")
    made = prepared(clean, cache, tasks=1)
    assert_holds(made, DATA)
    assert made.fingerprint() == whole
    assert "Left out 2 of the images of clean: they are also test images" in caplog.text


def test_a_test_split_that_copies_the_training_split_is_refused(cache, files):
    class_folders(files, {"train": DATA["train"], "test": DATA["train"]}, NAMES)
    with pytest.raises(UsageError, match=r"without repeats and test images.* ant \(0\)"):
        prepared(files, cache)


def test_an_image_that_is_there_twice_lands_in_one_split(cache, files, caplog):
    everything = examples(4, 10, (32, 32, 3))
    for name in ("{}.png", "Copy of {}.PNG"):
        class_folders(files, {"": everything}, NAMES, name)
    for name in NAMES[:2]:
        write(files / name / "unavailable.png", png(DATA["test"][0][0]))
    assert content(*prepared(files, cache, tasks=1).load(0, 0)) == content(everything)
    assert "Left out 40 of the images of mes données: they repeat" in caplog.text
    assert "Left out 2 of the images of mes données: the same image is in two" in caplog.text


def test_a_copy_that_was_imported_by_earlier_rules_is_never_served(cache, clean, monkeypatch):
    shutil.copy(next(clean.glob("test/ant/*")), clean / "train/ant/again.png")
    with monkeypatch.context() as patch:
        patch.setattr("clbench.data.own.OwnSource.drop_repeats", False)
        leaky = prepared(clean, cache).fingerprint()
    (path,) = cache.rglob("manifest.json")
    manifest = json.loads(path.read_text())
    manifest["stamp"] = manifest.pop("revision")  # as those manifests have it
    path.write_text(json.dumps(manifest))
    assert opened(clean, cache).fingerprint() is None
    assert not opened(clean, cache).use_copy(leaky)
    assert_holds(prepared(clean, cache, tasks=1), DATA)
    assert not opened(clean, cache).use_copy(leaky)


def test_the_copy_from_before_an_edit_can_be_used_whatever_the_folder_holds(cache, clean):
    first = prepared(clean, cache).fingerprint()
    for split in DATA:
        shutil.rmtree(clean / split / "ant")
    second = prepared(clean, cache).fingerprint()
    earlier, current = opened(clean, cache, tasks=1), opened(clean, cache)
    assert earlier.use_copy(first[:12])
    assert earlier.plan(0)[0].class_names == tuple(NAMES)
    assert_holds(earlier, DATA)
    assert not current.use_copy("0" * 12)
    assert current.fingerprint() == second != first


def test_class_order(cache, clean):
    def names(order, seed=0):
        plans = prepared(clean, cache, class_order=order).plan(seed)
        return [name for plan in plans for name in plan.class_names]

    assert names("Train, ant,bee10,bee2") == ["train", "ant", "bee10", "bee2"]
    assert names(NAMES[::-1]) == NAMES[::-1]
    assert names("seed", 0) != names("seed", 1)


def test_tasks_can_be_unequal(cache, files):
    made = prepared(class_folders(files, splits(5, (32, 32, 3)), "abcde"), cache)
    assert [plan.classes for plan in made.plan(0)] == [(0, 1, 2), (3, 4)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tasks": 3}, "at most 2"),
        ({"class_order": "sortd"}, "Did you mean 'sorted'"),
        ({"class_order": "ant,ant,bee2,bee10"}, "check ant, train"),
    ],
)
def test_bad_options(cache, clean, options, cause):
    with pytest.raises(UsageError, match=cause):
        _ = opened(clean, cache, **options).task_count


def truncate(root):
    write(root / "train/ant/cut.png", png(DATA["test"][0][0])[:200])
    write(root / "train/bee2/empty.jpg", b"")


def oversize(root):
    write(root / "train/ant/vast.pgm", b"P5 9000 9000 255\n")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (truncate, r"cut\.png: image file is truncated.*\n.*empty\.jpg: it is empty"),
        (oversize, r"vast\.pgm is past the limit of 80,000,000 pixels"),
        (lambda root: (root / "train/moth").mkdir(), "empty classes: moth"),
        (lambda root: shutil.rmtree(root / "test/bee2"), "only .*train has images of bee2"),
        (lambda root: write(root / "test/moth/1.png", b""), "only .*test has images of moth"),
        (lambda root: (root / "train").rename(root / "val"), "no images in train/CLASS/"),
        (lambda root: [f.unlink() for f in [*root.glob("train/ant/*")][1:]], r"ant \(1\)"),
        (lambda root: [shutil.rmtree(f) for f in root.iterdir()], "at least two classes"),
        (lambda root: (root / "test/ant/gone.png").symlink_to("absent"), r"gone\.png: No such"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_a_bad_folder_gets_its_cause(cache, clean, spoil, cause):
    spoil(clean)
    with pytest.raises(UsageError, match=cause):
        prepared(clean, cache)


def test_splits_without_class_folders_are_not_taken_for_classes(cache, files):
    class_folders(files, {"": examples(2, 3, (32, 32, 3))}, ["train", "test"])
    with pytest.raises(UsageError, match="no images in train/CLASS/"):
        prepared(files, cache)


def test_splits_of_other_names_are_not_taken_for_classes(cache, files):
    class_folders(files, {"training_set": DATA["train"], "TestSet": DATA["test"]}, NAMES)
    with pytest.raises(UsageError, match=r"TestSet, training_set .* Name them train and test"):
        prepared(files, cache)


def test_splits_that_were_unpacked_into_folders_of_their_own(cache, files, clean):
    doubled = {f"{split}/{split}": part for split, part in DATA.items()}
    made = prepared(class_folders(files / "doubled", doubled, NAMES), cache)
    assert made.fingerprint() == prepared(clean, cache).fingerprint()
