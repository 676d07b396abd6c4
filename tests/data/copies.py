"""Small datasets, and writers for the layouts that they reach users in."""

import copy
import gzip
import io
import json
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from clbench import Settings
from clbench.data import SplitBenchmark


def examples(classes, each, shape, seed=0, brightness=0.5):
    """Random pixels and shuffled labels."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(classes).repeat(each))
    return random.integers(0, int(510 * brightness), (len(labels), *shape), np.uint8), labels


def splits(classes, shape, each=(2, 1), brightness=0.5):
    return {
        "train": examples(classes, each[0], shape, 0, brightness),
        "test": examples(classes, each[1], shape, 1, brightness),
    }


def changed(source, **attributes):
    source = copy.copy(source)
    vars(source).update(attributes)
    return source


def shrunk(source, data, **attributes):
    """`source`, for which `data` is a whole copy."""
    sizes = tuple(len(labels) for _, labels in data.values())
    return changed(source, **{"sizes": sizes, "fingerprints": None, **attributes})


def benchmark(cache, *sources, base=SplitBenchmark, **options):
    """`base` on other sources. By default each source is one task."""
    members = {"sources": sources}
    if base is SplitBenchmark:
        members |= {"task_count": len(sources), "Options": Settings}
    cls = type("Small", (base,), members)
    return cls(cls.Options(**options), cache)


def imported(cache, source, *paths):
    made = benchmark(cache, source)
    made.prepare(paths)
    return made


def content(*parts):
    """Examples as a value that ignores their order."""
    return sorted((int(y), x.tobytes()) for part in parts for x, y in zip(*part, strict=True))


def assert_holds(made, data, task=0):
    train, validation, test = made.load(0, task)
    assert content(train, validation) == content(data["train"])
    assert content(test) == content(data["test"])


def write(path: Path, data: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def png(pixels) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(stream, "PNG", compress_level=0)
    return stream.getvalue()


def pack(folder: Path, kind: str) -> Path:
    """Replace `folder` with an archive of it."""
    archive = shutil.make_archive(folder, kind, folder.parent, folder.name)
    shutil.rmtree(folder)
    return Path(archive)


def class_folders(folder, data, names, file="{}.png"):
    """`data` maps a subfolder, which can be "", to its examples."""
    for split, (pixels, labels) in data.items():
        for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
            write(folder / split / names[label] / file.format(index), png(image))
    return folder


def parquet(folder, data, image="image", label="label", names=None):
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir(parents=True, exist_ok=True)
    about = {"huggingface": json.dumps({"info": {"features": {label: {"names": names}}}})}
    for split, (pixels, labels) in data.items():
        table = pa.table({image: [{"bytes": png(x), "path": None} for x in pixels], label: labels})
        table = table.replace_schema_metadata(about if names else None)
        for shard, rows in enumerate((table[:3], table[3:])):
            pq.write_table(rows, folder / f"{split}-0000{shard}-of-00002-1359597a.parquet")
    return folder


def idx(folder, data, suffix=".gz"):
    compress = gzip.compress if suffix else bytes
    for prefix, (pixels, labels) in zip(("train", "t10k"), data.values(), strict=True):
        images = struct.pack(">4I", 2051, len(pixels), 28, 28) + pixels.tobytes()
        classes = struct.pack(">2I", 2049, len(labels)) + bytes(labels.tolist())
        write(folder / f"{prefix}-images-idx3-ubyte{suffix}", compress(images))
        write(folder / f"{prefix}-labels-idx1-ubyte{suffix}", compress(classes))
    return folder


def cifar_rows(pixels):
    return pixels.transpose(0, 3, 1, 2).reshape(len(pixels), -1)


def python2_batch(rows, key, labels) -> bytes:
    """A pickle as Python 2 wrote CIFAR's: byte strings, and numpy's old module path."""

    def text(value: bytes):
        return b"T" + struct.pack("<I", len(value)) + value

    def plain(value):
        return pickle.dumps(value, 2)[2:-1]

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|")
    dtype += b"NNN" + plain(-1) * 2 + b"K\0tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b")
    array += b"\x87R(K\1" + plain(rows.shape) + dtype + b"\x89" + text(rows.tobytes()) + b"tb"
    return b"\x80\2}(" + text(b"data") + array + text(key.encode()) + plain(labels.tolist()) + b"u."


def cifar(folder, data, source, binary=False):
    train_pixels, train_labels = (np.array_split(a, len(source.train_files)) for a in data["train"])
    batches = [*zip(source.train_files, train_pixels, train_labels, strict=True)]
    for name, pixels, labels in [*batches, (source.test_file, *data["test"])]:
        if binary:
            columns = [labels // 5, labels][-source.label_bytes :]
            records = np.column_stack([*columns, cifar_rows(pixels)]).astype(np.uint8)
            write(folder / f"{name}.bin", records.tobytes())
        else:
            write(folder / name, python2_batch(cifar_rows(pixels), source.label_key, labels))
    return folder


def svhn(folder, data):
    from scipy.io import savemat

    folder.mkdir(parents=True, exist_ok=True)
    for split, (pixels, labels) in data.items():
        y = np.where(labels == 0, 10, labels).astype(np.uint8)[:, None]
        savemat(folder / f"{split}_32x32.mat", {"X": np.moveaxis(pixels, 0, -1), "y": y})
    return folder
