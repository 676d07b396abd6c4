"""The cache serves only what was imported, and touches only what it wrote."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest

from clbench import UsageError
from clbench.data import canonical
from clbench_datasets.cifar import Cifar10Source
from clbench_datasets.digits import Digits
from data import copies
from data.copies import assert_holds, benchmark, changed, content, imported, shrunk, splits, write

FORMAT_1 = Path(__file__).parents[1] / "storage/format1_data"
DATA = splits(10, (32, 32, 3))
DARKER = {split: (x // 2, y) for split, (x, y) in DATA.items()}
SOURCE = shrunk(Cifar10Source(), DATA, downloads=())


@pytest.fixture
def folder(files):
    return copies.cifar(files / "first", DATA, SOURCE)


@pytest.fixture
def darker(files):
    return copies.cifar(files / "darker", DARKER, SOURCE)


def digits(cache):
    return Digits(Digits.Options(), cache)


def test_format_1_opens_whole(cache, tmp_path):
    stored, fresh = digits(shutil.copytree(FORMAT_1, cache)), digits(tmp_path / "fresh")
    fresh.prepare()
    assert stored.fingerprint() == fresh.fingerprint()
    assert stored.plan(0) == fresh.plan(0)
    for task in range(5):
        for old, new in zip(stored.load(0, task), fresh.load(0, task), strict=True):
            assert np.array_equal(old.pixels, new.pixels)
            assert np.array_equal(old.labels, new.labels)


def replaced(old, new):
    return lambda data: data.replace(old, new, 1)


def swapped(size):
    return lambda data: data[: -2 * size] + data[-size:] + data[-2 * size : -size]


DAMAGE = {
    "zeroed pixels": ("pixels*", lambda data: data[:-8192] + bytes(8192)),
    "one bit": ("pixels*", lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:]),
    "images swapped": ("pixels*", swapped(64)),
    "pixels cut": ("pixels*", lambda data: data[:-9]),
    "pixels empty": ("pixels*", lambda data: b""),
    "other shape": ("pixels*", replaced(b"8, 8, 1", b"1, 8, 8")),
    "signed": ("pixels*", replaced(b"|u1", b"|i1")),
    "other order": ("pixels*", replaced(b"False", b"True ")),
    "broken header": ("pixels*", replaced(b"1)", b"1(")),
    "a label": ("labels*", lambda data: data[:-8] + bytes([data[-8] ^ 1]) + data[-7:]),
    "negative label": ("labels*", lambda data: data[:-1] + b"\xff"),
    "labels cut": ("labels*", lambda data: data[:-9]),
    "label type": ("labels*", replaced(b"<i8", b"<u8")),
    "manifest cut": ("manifest.json", lambda data: data[:-9]),
    "training count": ("manifest.json", replaced(b"1347", b"1346")),
    "test count": ("manifest.json", replaced(b" 450", b" 451")),
    "class name": ("manifest.json", replaced(b'"9"', b'"x"')),
    "class lost": ("manifest.json", replaced(b'"8",', b"")),
    "fingerprint": ("manifest.json", replaced(b'7757"', b'7758"')),
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("format_1", [True, False])
def test_damage_is_named_and_the_data_prepared_again(cache, caplog, kind, format_1):
    shutil.copytree(FORMAT_1, cache) if format_1 else digits(cache).prepare()
    whole = content(*digits(cache).load(0, 4))
    pattern, damage = DAMAGE[kind]
    (file,) = cache.rglob(pattern)
    write(cache / "spoilt", damage(file.read_bytes())).replace(file)
    made = digits(cache)
    assert made.fingerprint() is None
    assert "digits is damaged" in caplog.text
    made.prepare()
    assert content(*made.load(0, 4)) == whole


def test_class_names_that_only_the_copy_knows_are_checked_too(cache, files):
    source = changed(SOURCE, class_names=())
    imported(cache, source, copies.class_folders(files, DATA, "abcdefghij"))
    manifest = cache / "cifar10/manifest.json"
    manifest.write_text(manifest.read_text().replace('"j"', '"k"'))
    assert benchmark(cache, source).fingerprint() is None


def test_damage_during_a_run_reaches_no_task(cache, folder):
    made = imported(cache, SOURCE, folder)
    made.plan(0)
    with next(cache.rglob("pixels*")).open("r+b") as stream:
        stream.seek(-10, 2)
        stream.write(bytes(10))
    with pytest.raises(UsageError, match="damaged while in use"):
        made.load(0, 0)


def test_unchanged_files_are_checked_once(cache, monkeypatch):
    checked = []

    def counting(images, labels):
        checked.append(len(labels))
        return canonical.digests_of(images, labels)

    monkeypatch.setattr("clbench.data.cache.digests_of", counting)
    shutil.copytree(FORMAT_1, cache)
    assert all(digits(cache).fingerprint() for _ in range(3))
    assert checked == [1797]


def test_a_full_disk_leaves_nothing_that_looks_finished(cache, folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("clbench.data.manifest.write_text", full)
        with pytest.raises(UsageError, match=r"cannot write .* No space left"):
            imported(cache, SOURCE, folder)
    assert benchmark(cache, SOURCE).fingerprint() is None
    write(cache / "cifar10/.pixels-0123456789abcdef.npy.01234567.partial", b"left by a kill")
    assert_holds(imported(cache, SOURCE, folder), DATA)
    assert not list(cache.rglob("*.partial"))


def test_a_newer_cache_is_left_alone(cache):
    write(cache / "cifar10/manifest.json", b'{"format": 2}')
    with pytest.raises(UsageError, match="from a newer clbench"):
        benchmark(cache, SOURCE).fingerprint()


def test_a_file_system_without_locks_is_refused(cache, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    with pytest.raises(UsageError, match=r"cannot lock files.*`flock`"):
        digits(cache).prepare()


def test_a_users_files_survive_imports(cache, folder, darker):
    names = [
        "my_features.npy",
        "pixels-mine.npy",
        "labels.npy",
        ".thesis.partial",
        "manifest-v2.json",
    ]
    mine = [write(cache / "cifar10" / name, b"precious") for name in names]
    imported(cache, SOURCE, folder)
    assert_holds(imported(cache, SOURCE, darker), DARKER)
    assert {file.read_bytes() for file in mine} == {b"precious"}


@pytest.mark.parametrize("text", [b'{"format": "coco"}', b'{"format": 1}', b"[1]", b"notes"])
def test_a_users_manifest_is_not_replaced(cache, folder, text):
    mine = write(cache / "cifar10/manifest.json", text)
    for paths in ([], [folder]):
        with pytest.raises(UsageError, match=r"manifest\.json is not clbench's.*--data-dir"):
            imported(cache, SOURCE, *paths)
    assert mine.read_bytes() == text


def test_an_earlier_copy_stays_usable(cache, folder, darker, caplog):
    caplog.set_level("INFO", "clbench")
    first = imported(cache, SOURCE, folder).fingerprint()
    second = imported(cache, SOURCE, darker).fingerprint()
    assert f"Earlier ones stay in the cache: {first[:12]}." in caplog.text
    made = benchmark(cache, SOURCE)
    assert not made.use_copy("0" * 12)
    assert_holds(made, DARKER)
    for fingerprint, data in ((first, DATA), (second, DARKER)):
        assert made.use_copy(fingerprint[:12])
        assert made.fingerprint() == fingerprint
        assert_holds(made, data)


def test_an_earlier_copy_is_checked_too(cache, folder, darker):
    first = imported(cache, SOURCE, folder).fingerprint()
    imported(cache, SOURCE, darker)
    file = cache / f"cifar10/pixels-{first[:16]}.npy"
    write(cache / "spoilt", file.read_bytes()[:-10] + bytes(10)).replace(file)
    assert not benchmark(cache, SOURCE).use_copy(first)


def test_an_earlier_copy_of_one_of_several_sources(cache, folder, darker):
    other = changed(SOURCE, name="other")
    made = benchmark(cache, SOURCE, other)
    made.prepare([folder])
    first = made.fingerprint()
    imported(cache, other, darker)
    made = benchmark(cache, SOURCE, other)
    assert made.fingerprint() != first
    assert made.use_copy(first)
    assert_holds(made, DATA, task=1)
