"""The feature cache: what one frozen trunk makes of each image, found by the image's pixels.

A folder serves one key, and holds chunks of rows in the checkpoints' format. Each chunk appears
whole or not at all, so a killed extraction goes on from the last one.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import Timeout
from numpy.typing import NDArray
from torch import Tensor

from clbench.core.errors import DamagedFile, log
from clbench.core.files import file_lock, require_writable
from clbench.storage import checkpoint

FEATURE_FORMAT = 2  # raise it also when the same key would give other rows
ROWS_A_CHUNK = 256

Image = NDArray[np.uint8]
Extract = Callable[[list[Image], int], Tensor]  # from some images, and how many are missing in all


class FeatureCache:
    def __init__(self, cache: Path, key: Mapping[str, Any]) -> None:
        self._key = json.dumps({"format": FEATURE_FORMAT, **key}, sort_keys=True)
        self.folder = cache / "features" / sha256(self._key.encode()).hexdigest()[:24]
        self._contents: dict[Path, list[bytes]] = {}  # of the chunks that have been read

    def rows(self, images: Sequence[Image], extract: Extract) -> Tensor:
        """A row for each image. `extract` is asked only for those that the cache lacks."""
        digests = [sha256(image.tobytes()).digest() for image in images]
        wanted = dict(zip(digests, images, strict=True))
        found = self._read(wanted)
        missing = sorted(wanted.keys() - found)
        if missing:
            require_writable(self.folder / "locks")
        # Runs side by side share the work: each first passes over the chunks that another holds.
        for waits, start in product((False, True), range(0, len(missing), ROWS_A_CHUNK)):
            chunk = missing[start : start + ROWS_A_CHUNK]
            if found.keys() >= {*chunk}:
                continue
            lock = file_lock(self.folder / "locks" / f"{chunk[0][-1]:02x}")
            with suppress(Timeout), lock.acquire(blocking=waits):
                found |= self._read(wanted.keys() - found)
                if chunk := [digest for digest in chunk if digest not in found]:
                    rows = extract([wanted[d] for d in chunk], len(wanted) - len(found)).cpu()
                    self._write(chunk, rows)
                    found |= dict(zip(chunk, rows, strict=True))
        return torch.stack([found[digest] for digest in digests])

    def _write(self, digests: Sequence[bytes], rows: Tensor) -> None:
        joined = b"".join(digests)
        images = torch.frombuffer(bytearray(joined), dtype=torch.uint8).view(len(digests), -1)
        path = self.folder / f"{sha256(joined).hexdigest()[:24]}.safetensors"
        checkpoint.save(path, {"key": self._key, "images": images, "rows": rows})

    def _read(self, wanted: Collection[bytes]) -> dict[bytes, Tensor]:
        found: dict[bytes, Tensor] = {}
        for path in sorted(self.folder.glob(f"{'[0-9a-f]' * 24}.safetensors")):
            if path in self._contents and not any(d in wanted for d in self._contents[path]):
                continue
            if chunk := self._verified(path):
                digests = self._contents[path] = [*map(bytes, chunk["images"].numpy())]
                places = [place for place, digest in enumerate(digests) if digest in wanted]
                found |= dict(zip((digests[p] for p in places), chunk["rows"][places], strict=True))
        return found

    def _verified(self, path: Path) -> dict[str, Any] | None:
        try:
            chunk = checkpoint.load(path, torch.device("cpu"))
            if chunk.get("key") != self._key:
                raise DamagedFile(f"{path} holds the features of another backbone.")
        except FileNotFoundError:  # another run found it damaged
            return None
        except DamagedFile as damage:
            log.warning("%s Its features will be extracted again.", damage)
            with suppress(OSError):
                path.unlink()
            return None
        return chunk
