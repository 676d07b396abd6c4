"""The built-in benchmarks' tasks."""

import hashlib
from importlib.metadata import entry_points

import numpy as np
import pytest

from clbench import UsageError
from clbench_datasets.cifar import Cifar100Source
from clbench_datasets.cifar100 import Cifar100
from clbench_datasets.cifar100_sc import ScrambledSuperclasses, Superclasses
from clbench_datasets.digits import Digits
from clbench_datasets.five_datasets import FiveDatasets
from clbench_datasets.miniimagenet import MiniImageNet
from clbench_datasets.tinyimagenet import TinyImageNet
from data import copies
from data.copies import benchmark, changed, content, shrunk, splits

CIFAR = splits(100, (32, 32, 3), each=(10, 1))


@pytest.fixture(scope="module")
def on_cifar(tmp_path_factory):
    root = tmp_path_factory.mktemp("cifar")
    source = shrunk(Cifar100Source(), CIFAR)
    copies.imported(root / "cache", source, copies.cifar(root / "files", CIFAR, source))
    return lambda base, **options: benchmark(root / "cache", source, base=base, **options)


@pytest.mark.parametrize(
    ("name", "tasks", "classes", "shape", "backbone"),
    [
        ("digits", 5, 10, (1, 8, 8), "mlp"),
        ("fashion_mnist", 5, 10, (1, 28, 28), "mlp"),
        ("cifar100", 10, 100, (3, 32, 32), "alexnet"),
        ("cifar100_sc", 20, 100, (3, 32, 32), "alexnet"),
        ("cifar100_sc_scrambled", 20, 100, (3, 32, 32), "alexnet"),
        ("miniimagenet", 20, 100, (3, 84, 84), "resnet18"),
        ("tinyimagenet", 40, 200, (3, 64, 64), "resnet18"),
        ("five_datasets", 5, 50, (3, 32, 32), "resnet18"),
    ],
)
def test_what_is_known_without_data(cache, name, tasks, classes, shape, backbone):
    cls = entry_points(group="clbench.datasets")[name].load()
    made = cls(cls.Options(), cache)
    assert (made.task_count, made.shape, made.backbone) == (tasks, shape, backbone)
    assert sorted(made.class_order(7)) == list(range(classes))
    assert (made.crop_padding, made.flip) == ((4, True) if name == "tinyimagenet" else (0, False))
    from_leaf = name not in ("digits", "fashion_mnist")
    assert (made.norm, made.tie_break) == (
        ("batch", "earlier") if from_leaf else ("per_task", "loss")
    )
    assert made.fingerprint() is None
    assert not cache.exists()
    with pytest.raises(UsageError, match="is not prepared"):
        made.load(0, 0)


@pytest.mark.parametrize(
    ("cls", "seed", "start"),
    [
        (MiniImageNet, 0, [26, 86, 2, 55, 75]),
        (MiniImageNet, 1, [80, 84, 33, 81, 93]),
        (TinyImageNet, 0, [131, 181, 22, 172, 144]),
        (TinyImageNet, 1, [33, 146, 79, 19, 23]),
    ],
)
def test_class_orders_are_the_published_ones(cache, cls, seed, start):
    assert cls(cls.Options(), cache).class_order(seed)[:5] == start


def test_digits_have_a_fixed_test_quarter_and_a_seeded_validation_tenth(cache):
    made = Digits(Digits.Options(), cache)
    made.prepare()
    first, other = made.load(0, 0), made.load(1, 0)
    assert [np.bincount(part.labels).tolist() for part in first] == [[121, 122], [13, 14], [44, 46]]
    assert content(first.test) == content(other.test)
    assert content(first.validation) != content(other.validation)
    assert content(first.train, first.validation) == content(other.train, other.validation)
    assert made.plan(0)[4].class_names == ("8", "9")
    assert made.plan(0)[0].mean + made.plan(0)[0].std == pytest.approx((0.305, 0.376), abs=0.003)
    # Stored results rest on these. A change needs a new `version`.
    assert made.fingerprint().startswith("cfc3de424379")
    assert hashlib.sha256(first.validation.pixels).hexdigest().startswith("ab47fc407971")


@pytest.mark.parametrize("order", ["sorted", "seed"])
def test_a_task_holds_the_classes_that_its_plan_names(on_cifar, order):
    made = on_cifar(Cifar100, class_order=order)
    classes = np.array(made.plan(1)[3].classes)
    assert (classes.tolist() == list(range(30, 40))) == (order == "sorted")
    assert (made.plan(1) == made.plan(2)) == (order == "sorted")
    train, validation, _ = made.load(1, 3)
    pixels, labels = CIFAR["train"]
    mine = np.isin(labels, classes)
    loaded = [(part.pixels, classes[part.labels]) for part in (train, validation)]
    assert content(*loaded) == content((pixels[mine], labels[mine]))
    assert sorted(validation.labels) == list(range(10))


def test_superclass_orders(on_cifar):
    plans = [on_cifar(Superclasses, task_order=order).plan(0) for order in range(5)]
    assert plans[0][0].class_names == ("beaver", "dolphin", "otter", "seal", "whale")
    assert plans[0][19].class_names == ("lawn_mower", "rocket", "streetcar", "tank", "tractor")
    assert [plans[0].index(plan[0]) for plan in plans] == [0, 15, 17, 11, 6]
    assert all(len(plan) == 20 and set(plan) == set(plans[0]) for plan in plans)


def test_scrambling_reads_the_planes_as_interleaved(on_cifar):
    scrambled = on_cifar(ScrambledSuperclasses)
    rows = copies.cifar_rows(on_cifar(Superclasses).load(0, 2).test.pixels)
    h, w, c = np.indices((32, 32, 3))
    assert np.array_equal(scrambled.load(0, 2).test.pixels, rows[:, 96 * h + 3 * w + c])
    assert (scrambled.plan(0)[2].mean, scrambled.plan(0)[2].std) == ((0, 0, 0), (1, 1, 1))


def test_five_datasets_come_in_parts(cache, files, caplog):
    colour = splits(10, (32, 32, 3))
    mnist, fashion, letters = (splits(10, (28, 28, 1), brightness=b) for b in (0.13, 0.29, 0.42))
    parts = zip(FiveDatasets.sources[:4], (colour, mnist, colour, fashion), strict=True)
    sources = [shrunk(source, data, downloads=()) for source, data in parts]
    sources.append(changed(FiveDatasets.sources[4], total=30, downloads=()))
    copies.cifar(files / "torchvision/cifar-10-batches-py", colour, sources[0])
    copies.idx(files / "torchvision/MNIST/raw", mnist)
    copies.idx(files / "torchvision/FashionMNIST/raw", fashion)
    made = benchmark(cache, *sources, base=FiveDatasets)

    made.prepare([files / "torchvision"])
    assert "Still missing: SVHN, notMNIST" in caplog.text
    assert made.fingerprint() is None
    with pytest.raises(UsageError, match=r"SVHN .*\nnotMNIST"):
        made.prepare()

    made.prepare([copies.parquet(files / "a", colour), copies.parquet(files / "b", letters)])
    assert made.fingerprint()
    assert {made.load(0, task).train.pixels.shape for task in range(5)} == {(10, 32, 32, 3)}
    assert made.plan(0)[4].classes == tuple(range(40, 50))
    assert made.plan(0)[3].class_names[1] == "Trouser"
    for task, data in ((1, mnist), (3, fashion)):
        padded = np.zeros((10, 32, 32, 3), np.uint8)
        padded[:, 2:30, 2:30] = data["test"][0]
        assert content(made.load(0, task).test) == content((padded, data["test"][1]))
