"""Every accepted layout gives back the examples that were written into it."""

import os
import pickle

import numpy as np
import pytest
from PIL import Image

from clbench import UsageError
from clbench_datasets.cifar import Cifar10Source, Cifar100Source
from clbench_datasets.miniimagenet import MiniImageNetSource
from clbench_datasets.mnist import FashionMnistSource, MnistSource
from clbench_datasets.notmnist import NotMnistSource
from clbench_datasets.svhn import SvhnSource
from clbench_datasets.tinyimagenet import TinyImageNetSource
from data import copies
from data.copies import assert_holds, content, imported, pack, shrunk, splits, write

WNIDS = [f"n0{number}443537" for number in range(1, 5)]


def assert_all_alike(cache, source, data, *paths):
    made = [imported(cache / str(index), source, path) for index, path in enumerate(paths)]
    for one in made:
        assert_holds(one, data)
        assert np.array_equal(one.load(3, 0).train.pixels, made[0].load(3, 0).train.pixels)
    assert len({one.fingerprint() for one in made}) == 1


@pytest.mark.parametrize(
    ("official", "column"), [(Cifar10Source(), "label"), (Cifar100Source(), "fine_label")]
)
def test_cifar(cache, files, official, column):
    data = splits(official.class_count, (32, 32, 3))
    source = shrunk(official, data)
    shouted = [name.upper().replace("_", " ") for name in source.class_names]
    assert_all_alike(
        cache,
        source,
        data,
        copies.cifar(files / "python", data, source),
        pack(copies.cifar(files / "packed", data, source), "gztar"),
        copies.cifar(files / "binary", data, source, binary=True),
        copies.class_folders(files / "folders", data, source.class_names),
        pack(copies.class_folders(files / "shouted", data, shouted, "{}.PNG"), "zip"),
        pack(copies.parquet(files / "hub", data, "img", column), "tar"),
    )


@pytest.mark.parametrize("official", [MnistSource(), FashionMnistSource()])
def test_mnist_and_fashion_mnist(cache, files, official):
    data = splits(10, (28, 28, 1), brightness=official.brightness)
    names = [name.replace("/", "_") for name in official.class_names]
    assert_all_alike(
        cache,
        shrunk(official, data),
        data,
        copies.idx(files / "gzipped", data),
        copies.idx(files / "raw", data, suffix="") / "t10k-labels-idx1-ubyte",
        copies.class_folders(files / "numbered", data, "0123456789"),
        copies.class_folders(files / "named", data, names),
        copies.parquet(files / "hub", data),
    )


def test_mnist_does_not_pass_as_fashion_mnist(cache, files):
    data = splits(10, (28, 28, 1), brightness=MnistSource.brightness)
    copies.idx(files / "FashionMNIST/raw", data)
    with pytest.raises(UsageError, match=r"is not Fashion-MNIST: .* brightness of 0\.13"):
        imported(cache, shrunk(FashionMnistSource(), data), files)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda data: data[:-1], "header promises"), (lambda data: b"<html>", "header is not")],
)
def test_a_damaged_idx_file_is_named(cache, files, damage, cause):
    data = splits(10, (28, 28, 1), brightness=MnistSource.brightness)
    file = copies.idx(files, data, suffix="") / "train-images-idx3-ubyte"
    write(file, damage(file.read_bytes()))
    with pytest.raises(UsageError, match=f"{file.name}: .*{cause}"):
        imported(cache, shrunk(MnistSource(), data), files)


def test_svhn(cache, files):
    data = splits(10, (32, 32, 3))
    for shard in list(copies.parquet(files / "converted", data).iterdir()):
        split, number, *_ = shard.name.split("-")
        os.renames(shard, shard.parent / split / f"{number}.parquet")
    layouts = copies.svhn(files / "mat", data), copies.parquet(files / "hub", data)
    assert_all_alike(cache, shrunk(SvhnSource(), data), data, *layouts, files / "converted")


def enlarged(pixels, labels):
    images = [Image.fromarray(x[..., 0]).resize((32, 32), Image.Resampling.LANCZOS) for x in pixels]
    return np.stack(images)[..., None], labels


def test_notmnist_keeps_a_copys_own_split(cache, files):
    small = splits(10, (28, 28, 1), brightness=0.42)
    data = {split: enlarged(*part) for split, part in small.items()}
    for split, (pixels, labels) in data.items():
        batch = {"features": pixels.transpose(0, 3, 1, 2), "labels": labels.astype(np.uint8)}
        write(files / f"hat/notmnist_{split}.pkl", pickle.dumps(batch))
    layouts = pack(files / "hat", "zip"), copies.parquet(files / "hub", small)
    assert_all_alike(cache, copies.changed(NotMnistSource(), total=30), data, *layouts)


def test_notmnist_folders_skip_the_empty_files_and_test_on_a_tenth(cache, files):
    small = copies.examples(10, 70, (28, 28, 1))
    folder = copies.class_folders(files / "notMNIST_small", {"": small}, "ABCDEFGHIJ")
    font = "Q3Jvc3NvdmVyIEJvbGRPYmxpcXVlLnR0Zg==.png"
    write(folder / "F" / font, b"")
    next(folder.glob("A/*")).rename(folder / "A" / font)  # the font's other letters are whole
    archive = pack(folder, "gztar")
    task = imported(cache, copies.changed(NotMnistSource(), total=700), archive).load(0, 0)
    assert content(*task) == content(enlarged(*small))
    assert len(task.test.labels) == 70
    with pytest.raises(UsageError, match="700 images, where notMNIST_small has 18,724"):
        imported(cache, NotMnistSource(), archive)


def official_tiny(folder, data, line="{}\t{}\t0\t1\t62\t63\n"):
    copies.class_folders(folder, {"train": data["train"]}, WNIDS, "images/x_{}.JPEG")
    write(folder / "train" / WNIDS[0] / f"{WNIDS[0]}_boxes.txt", b"x_0.JPEG\t0\t1\t62\t63")
    write(folder / "test/images/test_0.JPEG", copies.png(data["train"][0][0]))
    lines = ""
    for index, (image, label) in enumerate(zip(*data["test"], strict=True)):
        write(folder / f"val/images/val_{index}.JPEG", copies.png(image))
        lines += line.format(f"val_{index}.JPEG", WNIDS[label])
    write(folder / "val/val_annotations.txt", lines.encode())
    return folder


def test_tinyimagenet(cache, files):
    data = splits(4, (64, 64, 3))
    by_val = {"train": data["train"], "val": data["test"]}
    backwards = {"train": data["train"], "valid": data["test"]}
    backwards = {split: (x, 3 - y) for split, (x, y) in backwards.items()}
    assert_all_alike(
        cache,
        shrunk(TinyImageNetSource(), data, class_count=4),
        data,
        pack(official_tiny(files / "official", data), "zip"),
        official_tiny(files / "resaved", data, '\ufeff"{}";"{}";0;1;62;63\r\n\r\n'),
        copies.class_folders(files / "moved", by_val, WNIDS, "images/{}.JPEG"),
        copies.class_folders(files / "flat", by_val, WNIDS),
        copies.parquet(files / "hub", backwards, names=WNIDS[::-1]),
    )


def test_hugging_faces_wordnet_ids_give_the_official_tasks(cache, files, monkeypatch):
    official = ["n01443537", "n01855672", "n02190166", "n02666196"]
    hub = ["n01443537", "n02666347", "n03373237", "n07646821"]
    data = splits(4, (64, 64, 3))
    renumbered = {split: (x, np.array([0, 3, 2, 1])[y]) for split, (x, y) in data.items()}
    source = shrunk(TinyImageNetSource(), data, class_count=4)
    copies.class_folders(files / "zip", data, official)
    copies.parquet(files / "hub", renumbered, names=hub)
    assert_all_alike(cache, source, data, files / "zip", files / "hub")

    with monkeypatch.context() as patch:
        patch.setattr("clbench_datasets.tinyimagenet._OFFICIAL_IDS", {})
        assert imported(cache, source, files / "hub").fingerprint()
    assert copies.benchmark(cache, source).fingerprint() is None
    with pytest.raises(UsageError, match="class 0 is not an official WordNet id"):
        imported(cache, source, copies.parquet(files / "numbers", renumbered))


def test_parquet_that_numbers_the_classes_its_own_way(cache, files):
    data = splits(10, (32, 32, 3))
    source = shrunk(Cifar10Source(), data)
    backwards = {split: (x, 9 - y) for split, (x, y) in data.items()}
    copies.parquet(files, backwards, "img", names=source.class_names[::-1])
    assert_holds(imported(cache, source, files), data)


def test_a_listed_image_that_is_absent_is_named(cache, files):
    data = splits(4, (64, 64, 3))
    (official_tiny(files, data) / "val/images/val_2.JPEG").unlink()
    with pytest.raises(UsageError, match=r"lacks 1 of the 4 listed images, such as val_2\.jpeg"):
        imported(cache, shrunk(TinyImageNetSource(), data, class_count=4), files)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_miniimagenet(cache, files, protocol):
    pixels, labels = copies.examples(4, 6, (84, 84, 3))
    few_shot = {"train": [3, 0], "val": [2], "test": [1]}
    rows = {split: np.isin(labels, classes) for split, classes in few_shot.items()}
    parts = {split: (pixels[mask], labels[mask]) for split, mask in rows.items()}
    for split, (x, y) in parts.items():
        index = {WNIDS[c].encode(): list(np.flatnonzero(y == c)) for c in few_shot[split]}
        stored = pickle.dumps({b"image_data": x, b"class_dict": index}, protocol)
        spelled = split.replace("val", "validation") if protocol == 4 else split
        write(files / f"kaggle/mini-imagenet-cache-{spelled}.pkl", stored)
        lines = ["filename,label"]
        for number, (image, label) in enumerate(zip(x, y, strict=True)):
            write(files / f"ravi/images/{WNIDS[label]}{number:08}.jpg", copies.png(image))
            lines.append(f"{WNIDS[label]}{number:08}.jpg,{WNIDS[label]}")
        write(files / f"ravi/{split}.csv", "\r\n".join(lines).encode())
    source = copies.changed(MiniImageNetSource(), class_count=4, sizes=(20, 4))
    train, validation, test = imported(cache, source, files / "kaggle").load(0, 0)
    assert content(train, validation, test) == content((pixels, labels))

    data = {"train": [*map(np.concatenate, zip(train, validation, strict=True))], "test": test}
    for split, (x, y) in data.items():
        stored = pickle.dumps({"images": list(x), "labels": y.tolist()}, protocol)
        write(files / f"trgp/{split}.pkl", stored)
    copies.class_folders(files / "by class", parts, WNIDS)
    copies.class_folders(files / "by image", data, WNIDS)
    copies.class_folders(files / "pooled", {"": (pixels, labels)}, WNIDS)
    copies.parquet(files / "hub", parts, names=WNIDS)
    assert_all_alike(cache, source, data, *files.iterdir())


def test_miniimagenet_keeps_a_split_by_image_into_train_and_val(cache, files):
    data = splits(4, (84, 84, 3), each=(5, 1))
    copies.class_folders(files, {"train": data["train"], "val": data["test"]}, WNIDS)
    assert_holds(imported(cache, shrunk(MiniImageNetSource(), data, class_count=4), files), data)
