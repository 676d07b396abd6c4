"""How the CPU time and peak RAM of importing a folder grow with its size.

    python benchmarks/import_scale.py 6000 60000

Images are random 32×32 PNGs in ten classes. Each step is a new process, which loads no torch.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 10
STEP = """
import pathlib, sys
from clbench.data.folder import image_folder
kind = image_folder(sys.argv[1])
benchmark = kind(kind.Options(), pathlib.Path(sys.argv[2]))
benchmark.prepare()  # with a fresh cache, it only checks each file's size and time
"""


def write_images(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for index in range(count):
        path = folder / f"class{index % CLASSES}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(path)


def cost(folder: Path, cache: Path) -> str:
    process = os.posix_spawn(
        sys.executable, [sys.executable, "-c", STEP, folder, cache], os.environ
    )
    _, status, usage = os.wait4(process, 0)
    if status:
        sys.exit("The import failed.")
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {peak_mib:.0f} MiB"


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["6000", "60000"]):
        with tempfile.TemporaryDirectory() as scratch:
            folder, cache = Path(scratch, "images"), Path(scratch, "cache")
            write_images(folder, count)
            for step in ("import", "reopen"):
                print(f"{count} images, {step}: {cost(folder, cache)}", flush=True)
