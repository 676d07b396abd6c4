"""How a benchmark's options deal its classes out, and the tasks that are made of MNIST."""

import numpy as np
import pytest
from PIL import Image

from clbench import UsageError
from clbench.core.settings import validate
from clbench.data import Images, SplitBenchmark, TaskData
from clbench.planning import registry


def benchmark(name, cache=None, **options):
    kind = registry.dataset(name).cls
    return kind(validate(kind.Options, options, name), cache)


def tasks(name, seed=0, **options):
    return [classes.tolist() for classes in benchmark(name, **options).task_classes(seed)]


@pytest.mark.parametrize(
    ("name", "options", "sizes"),
    [
        ("cifar100", {"first_task": 50}, [50] + [10] * 5),
        ("cifar100", {"first_task": 50, "tasks": 11}, [50] + [5] * 10),
        ("cifar100", {"tasks": 20}, [5] * 20),
        ("tinyimagenet", {"tasks": 10}, [20] * 10),
        ("miniimagenet", {"first_task": 60}, [60] + [5] * 8),
        ("cifar10", {"tasks": 3}, [4, 3, 3]),
        ("mnist", {"first_task": 5}, [5, 3, 2]),
    ],
)
def test_the_sizes_of_the_tasks(name, options, sizes):
    dealt = tasks(name, **options)
    assert [len(classes) for classes in dealt] == sizes
    assert sorted(label for classes in dealt for label in classes) == list(range(sum(sizes)))


def test_the_class_orders():
    assert tasks("cifar100", class_order=1993)[0][:5] == [68, 56, 78, 8, 23]
    icarl = [[4, 2], [7, 6], [0, 3], [5, 8], [9, 1]]
    assert tasks("cifar10", class_order="1993") == icarl
    assert tasks("cifar10", class_order="4, 2,7,6,0,3,5,8,9,1") == icarl
    names = "Deer,bird,horse,frog,airplane,cat,dog,ship,truck,automobile"
    assert tasks("cifar10", class_order=names) == icarl
    assert tasks("mnist", 0, class_order="seed") != tasks("mnist", 1, class_order="seed")
    assert tasks("tinyimagenet", class_order="sorted")[0] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": 6}, "at most 5"),
        ({"first_task": 9}, "must leave two"),
        ({"first_task": 4, "tasks": 1}, "at least 2"),
        ({"class_order": "0,1,2"}, "each class once"),
        ({"class_order": "1994"}, "unknown order"),
    ],
)
def test_tasks_that_cannot_be_dealt_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        tasks("cifar10", **options)


def test_the_validation_share_takes_its_images_from_the_training_split(tmp_path):
    sizes = []
    for share in (0, 0.1, 0.25):
        digits = benchmark("digits", tmp_path, validation=share)
        digits.prepare()
        sizes.append([len(images.labels) for images in digits.load(0, 0)])
    whole, _, test = sizes[0]
    assert [held for _, held, _ in sizes] == [0, pytest.approx(27, abs=1), pytest.approx(68, abs=1)]
    assert all(train + held == whole and own == test for train, held, own in sizes)


@pytest.fixture
def pixels(monkeypatch):
    """Stands in for MNIST, with the same images in all three splits."""
    pixels = np.random.RandomState(0).randint(1, 256, (2, 28, 28, 1)).astype(np.uint8)
    data = TaskData(*[Images(pixels, np.arange(2))] * 3)
    monkeypatch.setattr(SplitBenchmark, "load", lambda self, seed, task: data)
    return pixels


def test_each_task_and_seed_has_one_permutation_for_all_its_splits(pixels):
    loaded = [benchmark("permuted_mnist").load(*key) for key in [(0, 0), (0, 1), (1, 0), (0, 0)]]
    for train, _, test in loaded:
        assert np.array_equal(train.pixels, test.pixels)
        assert sorted(train.pixels[1].ravel()) == sorted(pixels[1].ravel())
    assert len({pixels.tobytes(), *(data.train.pixels.tobytes() for data in loaded)}) == 4


def test_a_rotated_task_is_what_pillow_makes_of_each_image(pixels):
    angle = np.random.RandomState([3, 2, 1]).uniform(0, 180)
    expected = np.asarray(Image.fromarray(pixels[1, ..., 0]).rotate(angle))
    assert np.array_equal(benchmark("rotated_mnist").load(3, 2).test.pixels[1, ..., 0], expected)
