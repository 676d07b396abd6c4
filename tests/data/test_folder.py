"""A user's own folder."""

import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from clbench import UsageError
from clbench.data.folder import image_folder
from data.copies import assert_holds, class_folders, content, examples, png, splits, write

NAMES = ["ant", "bee2", "bee10", "train"]
DATA = splits(4, (32, 32, 3), each=(3, 1))


def opened(path, cache, **options):
    cls = image_folder(path)
    return cls(cls.Options(**options), cache)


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
    assert len(list(cache.rglob("pixels*"))) == 1


def test_every_image_mode_gives_the_same_pixels(cache, files):
    grey = np.random.default_rng(0).integers(0, 255, (24, 40), np.uint8)
    grey[:4] = 255
    image = Image.fromarray(grey)
    folder = class_folders(files, DATA, NAMES) / "test/ant"
    shutil.rmtree(folder)
    folder.mkdir()
    for mode, suffix in {"L": "gif", "P": "png", "RGB": "bmp", "LA": "png", "CMYK": "tif"}.items():
        image.convert(mode).save(folder / f"{mode}.{suffix}")
    Image.fromarray(grey.astype(np.uint16) * 257).save(folder / "deep.png")
    clear = np.dstack([np.where(grey == 255, 0, grey)] * 3 + [np.uint8(255) * (grey < 255)])
    Image.fromarray(clear).save(folder / "transparent.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.png", exif=exif)

    test = prepared(files, cache, image_size=20).load(0, 0).test
    expected = np.asarray(image.convert("RGB").resize((20, 20), Image.Resampling.LANCZOS))
    assert np.array_equal(test.pixels[test.labels == 0], [expected] * 8)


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
