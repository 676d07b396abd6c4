"""CUB-200 and ImageNet-R: their layouts, their splits, and the crop that stores their images."""

import logging
import shutil
from dataclasses import asdict
from hashlib import sha256

import numpy as np
import pytest
from PIL import Image

from clbench import UsageError
from clbench.data.canonical import Part, Prepared
from clbench.data.conversion import Conversion
from clbench_datasets.cub200 import Cub200, Cub200Source
from clbench_datasets.imagenet_r import ImageNetR, ImageNetRSource
from data import copies
from data.copies import benchmark, changed, content, imported, pack, png, splits, write

# The first four are in another order by name than by number.
BIRDS = ["001.Black_footed_Albatross", "002.Laysan_Albatross", "003.Sooty_Albatross"]
BIRDS += ["004.Groove_billed_Ani"]
WNIDS = ImageNetRSource.class_names[:4]
DATA = splits(4, (6, 9, 3), each=(7, 3))
ALL = tuple(np.concatenate(parts) for parts in zip(*DATA.values(), strict=True))
SMALL = {"shape": (3, 6, 6), "class_count": 4, "total": 40}
CUB = changed(Cub200Source(), class_names=Cub200Source.class_names[:4], **SMALL)
RENDITIONS = changed(ImageNetRSource(), class_names=WNIDS, **SMALL)


def cropped(examples):
    pixels, labels = examples
    return pixels[:, :, 2:8], labels


CROPPED = {split: cropped(examples) for split, examples in DATA.items()}


@pytest.fixture(autouse=True)
def _notices(caplog):
    caplog.set_level(logging.INFO, "clbench")


def official_cub(files):
    root = files / "CUB_200_2011"
    paths = [f"{BIRDS[label]}/Bird_{index}.png" for index, label in enumerate(ALL[1])]
    for path, pixels in zip(paths, ALL[0], strict=True):
        write(root / "images" / path, png(pixels))
    flags = [1] * 28 + [0] * 12
    for name, values in (("images.txt", paths), ("train_test_split.txt", flags)):
        (root / name).write_text("".join(f"{i} {value}\n" for i, value in enumerate(values, 1)))
    return root


def untidy_cub(files):
    root = official_cub(files)
    for file in (root / "images.txt", root / "train_test_split.txt"):
        lines = file.read_text().upper().replace("/", "\\").replace(" ", "\t").splitlines()
        file.unlink()
        text = " \r\n\r\n".join(lines[::-1] if file.stem == "images" else lines)
        file.with_name(file.name.upper()).write_bytes(text.encode("utf-8-sig"))
    write(root / "images/README.txt", b"Birds")
    write(root / "images" / BIRDS[0] / "unlisted.png", png(ALL[0][0]))
    return root.rename(files / "cub")


def cub_after_moving_its_images(files):
    root = official_cub(files)
    shutil.rmtree(root / "images")
    return copies.class_folders(root, DATA, BIRDS)


def cub_parquet_in_order_of_name(files):
    label_in_file = np.argsort(np.argsort(CUB.class_names))
    data = {split: (pixels, label_in_file[labels]) for split, (pixels, labels) in DATA.items()}
    return copies.parquet(files / "data", data, names=sorted(CUB.class_names))


@pytest.mark.parametrize(
    "layout",
    [
        official_cub,
        lambda files: pack(official_cub(files), "gztar"),
        untidy_cub,
        cub_after_moving_its_images,
        lambda files: pack(copies.class_folders(files / "cub", DATA, BIRDS), "zip"),
        lambda files: copies.class_folders(files, DATA, [n[4:].lower() for n in BIRDS]),
        lambda files: copies.parquet(files / "data", DATA, names=BIRDS),
        cub_parquet_in_order_of_name,
    ],
)
def test_every_layout_of_cub_gives_the_same_data(cache, files, layout):
    made = imported(cache, CUB, layout(files))
    copies.assert_holds(made, CROPPED)
    assert made.plan(0)[0].class_names == tuple(name[4:] for name in BIRDS)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("images.txt", "Bird_3.png", "Gone.png", r"lacks 00.*/Gone.png, which images.txt lists"),
        ("images.txt", "\n3 ", "\n2 ", "line 3 of .*images.txt repeats the id 2"),
        ("images.txt", "\n3 ", "\n", "line 3 of .*images.txt is not an image's id"),
        ("train_test_split.txt", "\n40 0", "", "neither 0 nor 1 for image 40"),
        ("train_test_split.txt", "\n5 1", "\n5 2", "neither 0 nor 1 for image 5"),
        ("train_test_split.txt", " 0", " 1", "40 training and 0 test images"),
    ],
)
def test_a_damaged_list_is_named(cache, files, file, old, new, message):
    path = official_cub(files) / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        imported(cache, CUB, files)


def test_cub_is_never_given_a_split_of_ours(cache, files):
    root = official_cub(files)
    (root / "train_test_split.txt").unlink()
    with pytest.raises(UsageError, match=r"lacks the file train_test_split\.txt"):
        imported(cache, CUB, files)
    with pytest.raises(UsageError, match="found no copy of CUB-200"):
        imported(cache, CUB, root / "images")


def test_a_larger_dataset_with_cubs_columns_is_not_read_to_its_end(cache, files):
    copies.parquet(files, splits(4, (6, 9, 3), each=(11, 1)))
    with pytest.raises(UsageError, match="is not CUB-200: it has more than 40 images"):
        imported(cache, CUB, files)


@pytest.mark.parametrize(
    ("sizes", "named"),
    [
        ((5_994, 5_794), "of the official split."),
        ((9_430, 2_358), "of RevisitingCIL's split"),
        ((9_431, 2_357), "of neither"),
    ],
)
def test_cubs_splits_are_named_by_their_sizes(sizes, named):
    train, test = (Part(*[np.zeros(size)] * 3) for size in sizes)
    assert named in Cub200Source().describe_split(Prepared(None, train, test, ()))


def official_renditions(files):
    root = copies.class_folders(files / "imagenet-r", {"": ALL}, WNIDS)
    write(root / "README.txt", b"n01443537 goldfish")
    return root


def untidy_renditions(files):
    reordered = {"": tuple(part[::-1] for part in ALL)}
    root = copies.class_folders(files, reordered, [n.upper() for n in WNIDS], "art_{}.PNG")
    write(root / WNIDS[0].upper() / "notes.txt", b"")
    return root


def renditions_parquet(files):
    data = {"test": (ALL[0], np.array(WNIDS)[ALL[1]])}
    return copies.parquet(files / "test", data, label="wnid").parent


@pytest.mark.parametrize(
    "layout",
    [
        official_renditions,
        lambda files: pack(official_renditions(files), "tar"),
        untidy_renditions,
        renditions_parquet,
    ],
)
def test_unsplit_imagenet_r_tests_on_the_last_fifth_by_digest(cache, files, caplog, layout):
    def digest(example):
        return sha256(example[0].to_bytes(4, "little") + example[1]).digest()

    by_digest = sorted(content(cropped(ALL)), key=digest)
    last = [e for label in range(4) for e in [e for e in by_digest if e[0] == label][-2:]]

    train, validation, test = imported(cache, RENDITIONS, layout(files)).load(0, 0)

    assert content(test) == sorted(last)
    assert content(train, validation, test) == content(cropped(ALL))
    assert "Its split is clbench's" in caplog.text


def test_another_split_of_the_same_images_is_other_data(cache, files, caplog):
    ours = imported(cache, RENDITIONS, official_renditions(files)).fingerprint()
    caplog.clear()
    made = imported(cache, RENDITIONS, copies.class_folders(files / "split", DATA, WNIDS))
    assert "Its split is the copy's own" in caplog.text
    copies.assert_holds(made, CROPPED)
    assert made.fingerprint() != ours
    assert made.use_copy(ours[:12])
    assert len(made.load(0, 0).test.labels) == 8


def test_imagenet_r_must_be_whole_and_have_its_own_classes(cache, files):
    copies.class_folders(files / "a", {"": ALL}, [WNIDS[0], "n00000001", "n00000002", "n00000003"])
    with pytest.raises(UsageError, match="found no copy of ImageNet-R"):
        imported(cache, RENDITIONS, files)
    copies.class_folders(files / "b", {"train": DATA["train"]}, WNIDS)
    with pytest.raises(UsageError, match="it has 28 images, where a whole copy has 40"):
        imported(cache, RENDITIONS, files)


@pytest.mark.parametrize("kind", [Cub200, ImageNetR])
def test_both_are_ten_tasks_of_twenty_classes_unless_asked(cache, kind):
    names = kind.sources[0].class_names
    assert len(set(names)) == 200
    assert np.array_equal(
        kind(kind.Options(), cache).task_classes(0), np.arange(200).reshape(10, 20)
    )
    assert kind(kind.Options(tasks=40), cache).task_count == 40
    by_name = kind(kind.Options(classes=[names[86], names[3]]), cache)
    assert by_name.class_order(0) == [3, 86]


@pytest.mark.parametrize("size", [(500, 333), (335, 500), (259, 256), (256, 261), (120, 97)])
def test_the_stored_square_holds_the_crop_that_papers_test_on(size):
    from torchvision.transforms import functional

    image = Image.fromarray(np.random.RandomState(0).randint(256, size=(*size, 3), dtype="uint8"))
    resized = functional.resize(image, 256, functional.InterpolationMode.BICUBIC)
    stored = Conversion(centre_crop=True)(image, Cub200Source.shape)
    assert np.array_equal(stored[16:240, 16:240], functional.center_crop(resized, 224))


def test_an_image_too_thin_to_resize_is_refused():
    with pytest.raises(UsageError, match="at 5000×1 pixels, it is too thin"):
        Conversion(centre_crop=True)(Image.new("RGB", (5000, 1)), Cub200Source.shape)


def test_a_kept_model_crops_a_file_as_the_import_did(cache, files):
    made = benchmark(cache, changed(CUB, shape=(3, 4, 4)), base=Cub200, tasks=1)
    made.prepare([copies.class_folders(files, DATA, BIRDS)])
    conversion = Conversion(**asdict(made.conversion()))
    converted = [conversion(file, made.shape).tobytes() for file in files.glob("test/*/*")]
    assert sorted(converted) == sorted(pixels.tobytes() for pixels in made.load(0, 0).test.pixels)
