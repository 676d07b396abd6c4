"""Finding, checking, downloading and caching a copy."""

import gzip
import hashlib
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from clbench import UsageError
from clbench.data import Download
from clbench.data.limits import BYTES, FILES
from clbench_datasets.cifar import Cifar10Source
from clbench_datasets.cifar100 import Cifar100
from clbench_datasets.five_datasets import FiveDatasets
from clbench_datasets.miniimagenet import MiniImageNet
from clbench_datasets.mnist import MnistSource
from clbench_datasets.tinyimagenet import TinyImageNet
from data import copies
from data.copies import assert_holds, benchmark, changed, imported, pack, shrunk, splits, write

DATA = splits(10, (32, 32, 3))
SOURCE = shrunk(Cifar10Source(), DATA, downloads=())


@pytest.fixture
def folder(files):
    return copies.cifar(files / "cifar-10-batches-py", DATA, SOURCE)


@pytest.fixture
def archive(folder):
    return pack(folder, "gztar")


def test_order_and_fingerprint_follow_the_digests(cache, folder):
    made = imported(cache, SOURCE, folder)

    def digests(pixels, labels):
        pairs = zip(labels.astype("<u4"), pixels, strict=True)
        return [hashlib.sha256(y.tobytes() + x.tobytes()).digest() for y, x in pairs]

    expected = sorted(digests(*DATA["test"]))
    assert digests(*made.load(0, 0).test) == expected
    manifest = json.loads((cache / "cifar10/manifest.json").read_text())
    assert manifest["test"]["fingerprint"] == hashlib.sha256(b"".join(expected)).hexdigest()


def test_an_archive_is_found_among_other_files_and_nothing_is_changed(cache, files, archive):
    write(files / "a broken.zip", b"PK...")
    write(files / "train/cats/1.png", b"")
    before = {path: path.stat().st_mtime_ns for path in files.rglob("*")}
    assert_holds(imported(cache, SOURCE, files), DATA)
    assert {path: path.stat().st_mtime_ns for path in files.rglob("*")} == before


def test_a_compressed_archive_is_not_reread_for_each_photograph(cache, files, monkeypatch):
    for split, (pixels, labels) in DATA.items():
        for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
            path = write(files / "copy" / split / SOURCE.class_names[label] / f"{index}.jpg", b"")
            Image.fromarray(image).save(path, icc_profile=bytes(200_000))  # a long header
    archive = pack(files / "copy", "gztar")
    rewinds, seek = [], gzip.GzipFile.seek

    def counting(self, offset, whence=0):
        rewinds.append(whence == 0 and offset < seek(self, 0, 1))
        return seek(self, offset, whence)

    monkeypatch.setattr(gzip.GzipFile, "seek", counting)
    assert imported(cache, SOURCE, archive).fingerprint()
    assert rewinds
    assert sum(rewinds) <= 2  # once for each split


def test_an_archive_needs_no_suffix(cache, archive):
    assert_holds(imported(cache, SOURCE, archive.rename(archive.with_name("download"))), DATA)


def test_a_whole_archive_beats_its_half_unpacked_folder(cache, files, archive, caplog):
    write(files / "cifar-10-batches-py/data_batch_1", b"")
    assert_holds(imported(cache, SOURCE, files), DATA)
    assert "lacks the file data_batch_2" in caplog.text


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
        lambda data: b"<html>Not found</html>",
        lambda data: b"",
    ],
)
@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_a_damaged_archive_is_named(cache, files, folder, kind, damage):
    archive = pack(folder, kind)
    write(archive, damage(archive.read_bytes()))
    for path in (archive, files):
        with pytest.raises(UsageError, match=f"cannot read .*{archive.name}"):
            imported(cache, SOURCE, path)
    assert benchmark(cache, SOURCE).fingerprint() is None


def test_a_wrong_path_says_what_is_accepted(cache, files):
    with pytest.raises(UsageError, match=r"found no copy of CIFAR-10 in .*\n.*Parquet"):
        imported(cache, SOURCE, files)
    with pytest.raises(UsageError, match="absent: No such file"):
        imported(cache, SOURCE, files / "absent")


def test_an_incomplete_copy_is_refused_with_counts_and_keeps_the_old_one(cache, files, folder):
    imported(cache, SOURCE, folder)
    no_cats = {split: (x[y != 3], y[y != 3]) for split, (x, y) in DATA.items()}
    partial = copies.class_folders(files / "partial", no_cats, SOURCE.class_names)
    counts = r"18 training and 9 test images in 9 classes, .* 20 and 10 in 10 .* cat \(0 and 0\)"
    with pytest.raises(UsageError, match=counts):
        imported(cache, SOURCE, partial)
    assert_holds(benchmark(cache, SOURCE), DATA)


def test_another_whole_copy_is_accepted_with_a_notice(cache, files, folder, caplog):
    first = imported(cache, SOURCE, folder).fingerprint()
    darker = {split: (x // 2, y) for split, (x, y) in DATA.items()}
    known = changed(SOURCE, fingerprints=("a", "b"))
    second = imported(cache, known, copies.cifar(files / "darker", darker, SOURCE))
    assert_holds(second, darker)
    assert second.fingerprint() != first
    assert "differs from the known copy" in caplog.text


def test_a_pickle_runs_no_code(cache, files, folder):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(files / "ran"),)

    write(folder / "test_batch", pickle.dumps({"data": Payload()}))
    with pytest.raises(UsageError, match=r"test_batch: it asks to run \w+\.mkdir"):
        imported(cache, SOURCE, folder)
    assert not (files / "ran").exists()


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ({"data": np.array([None])}, "array of objects"),
        ({"data": np.zeros((1, 3072), np.uint8)}, "it has no 'labels'"),
        ({"data": np.zeros((1, 3072), np.uint8), "labels": [10]}, "not one of the 10 classes"),
        ({"data": np.zeros((1, 3072)), "labels": [1]}, "float64"),
    ],
)
def test_a_pickle_of_something_else_is_refused(cache, folder, batch, cause):
    write(folder / "test_batch", pickle.dumps(batch))
    with pytest.raises(UsageError, match=cause):
        imported(cache, SOURCE, folder)


def test_an_archive_writes_nothing(cache, files, folder, tmp_path):
    with tarfile.open(files / "copy.tar", "w") as archive:
        archive.add(folder, "./copy")
        archive.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    assert_holds(imported(cache, SOURCE, files / "copy.tar"), DATA)
    assert not list(tmp_path.rglob("escaped"))


def test_an_oversized_archive_is_refused_from_its_header(cache, files):
    member = tarfile.TarInfo("data_batch_1")
    member.size = BYTES.most + 1
    with pytest.raises(UsageError, match="limit of 32,000,000,000 unpacked bytes"):
        imported(cache, SOURCE, write(files / "huge.tar", member.tobuf()))


def test_too_many_files_are_refused(cache, files, monkeypatch):
    monkeypatch.setattr("clbench.data.archives.FILES", FILES._replace(most=3))
    with zipfile.ZipFile(files / "many.zip", "w") as archive:
        for name in "abcd":
            archive.writestr(name, "")
    with pytest.raises(UsageError, match="limit of 3 files"):
        imported(cache, SOURCE, files / "many.zip")


def served(archive, *mirrors):
    checksum = "md5:" + hashlib.md5(archive.read_bytes()).hexdigest()
    return changed(SOURCE, downloads=(Download(archive.name, checksum, mirrors),))


def test_a_download_is_retried_moves_on_to_a_mirror_and_happens_once(cache, archive, server):
    server.outages = 4
    source = served(archive, f"{server.url}gone/", server.url)
    assert_holds(imported(cache, source), DATA)
    imported(cache, source)
    assert server.requests == [f"/gone/{archive.name}"] * 3 + [f"/{archive.name}"] * 2
    assert not list(cache.rglob("*.gz"))


def test_a_dataset_of_several_files_is_downloaded_whole(cache, files, server):
    data = splits(10, (28, 28, 1), brightness=MnistSource.brightness)
    copies.idx(files, data)
    downloads = [served(files / d.file, server.url).downloads[0] for d in MnistSource.downloads]
    assert_holds(imported(cache, shrunk(MnistSource(), data, downloads=downloads)), data)
    assert len(server.requests) == 4


def test_a_failed_download_names_the_file_and_the_way_out(cache, archive, server):
    source = served(archive, server.url)
    write(archive, archive.read_bytes()[:-1])
    with pytest.raises(UsageError, match=f"{archive.name} .*checksum is wrong.*--from PATH"):
        imported(cache, source)
    archive.unlink()
    with pytest.raises(UsageError, match=f"{archive.name} .*HTTP 404.*--from PATH"):
        imported(cache, source)


def test_a_bad_download_without_a_checksum_is_not_kept(cache, archive, server):
    source = changed(SOURCE, downloads=(Download(archive.name, None, (server.url,)),))
    whole = archive.read_bytes()
    write(archive, whole[:999])
    with pytest.raises(UsageError, match="truncated"):
        imported(cache, source)
    write(archive, whole)
    assert_holds(imported(cache, source), DATA)


@pytest.mark.parametrize("checked", [True, False])
def test_a_mirror_that_sends_a_web_page_is_passed_over(cache, files, archive, server, checked):
    write(files / "parked" / archive.name, b"\n<!DOCTYPE html><p>This domain is for sale")
    (download,) = served(archive, f"{server.url}parked/", server.url).downloads
    download = download if checked else download._replace(checksum=None)
    assert_holds(imported(cache, changed(SOURCE, downloads=(download,))), DATA)


def test_built_in_downloads_have_checksums_and_cifar_has_quicker_mirrors():
    sources = (*FiveDatasets.sources, *Cifar100.sources, *TinyImageNet.sources)
    downloads = {download.file: download for source in sources for download in source.downloads}
    assert all(download.checksum for download in downloads.values())
    assert downloads["notMNIST_small.tar.gz"].checksum == "md5:c9890a473a9769fda4bdf314aaf500dd"
    for file in ("cifar-10-python.tar.gz", "cifar-100-python.tar.gz"):
        assert ["toronto" in mirror for mirror in downloads[file].mirrors] == [False, False, True]


def test_a_download_leaves_a_users_downloads_folder_alone(cache, archive, server):
    mine = [write(cache / "cifar10/downloads" / name, b"mine") for name in ("a.pdf", archive.name)]
    assert_holds(imported(cache, served(archive, server.url)), DATA)
    assert [file.read_bytes() for file in mine] == [b"mine"] * 2


def test_preparing_at_once_downloads_once(cache, archive, server):
    source = served(archive, server.url)
    with ThreadPoolExecutor(3) as pool:
        for made in pool.map(imported, [cache] * 3, [source] * 3):
            assert_holds(made, DATA)
    assert len(server.requests) == 1


def test_two_processes_import_at_once_and_load_no_heavy_library(cache, files):
    copies.class_folders(files, DATA, SOURCE.class_names)
    program = """
import pathlib, sys
import clbench_datasets.five_datasets, clbench_datasets.digits, clbench_datasets.miniimagenet
from clbench.data.folder import image_folder
cls = image_folder(sys.argv[1])
made = cls(cls.Options(), pathlib.Path(sys.argv[2]))
made.prepare()
print(made.fingerprint(), len(made.load(0, 0).test.labels))
assert not {"torch", "sklearn", "scipy", "pyarrow"} & sys.modules.keys()
"""
    command = [sys.executable, "-c", program, files, cache]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(subprocess.check_output, [command] * 2)
    assert first == second
    assert first.split()[1] == b"2"


def test_miniimagenet_says_where_to_get_it(cache):
    with pytest.raises(UsageError, match=r"no official download.*--from.*kaggle"):
        MiniImageNet(MiniImageNet.Options(), cache).prepare()
