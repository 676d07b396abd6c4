"""The file that describes one cached copy of a dataset."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from clbench.core.errors import DamagedFile
from clbench.core.files import require_format, write_text
from clbench.data.canonical import Prepared
from clbench.data.source import Source

FORMAT = 1


class _Split(BaseModel):
    images: int
    fingerprint: str


class Manifest(BaseModel):
    format: int
    stamp: str
    revision: str = ""
    fingerprint: str
    train: _Split
    test: _Split
    classes: tuple[str, ...]
    classes_digest: str | None = None  # the fingerprints cover labels, but not their names
    scale: tuple[int, int] | None = None

    @classmethod
    def of(cls, data: Prepared, source: Source) -> Self:
        return cls(
            format=FORMAT,
            stamp=source.stamp,
            revision=source.revision,
            fingerprint=data.fingerprint,
            train=_Split(images=len(data.train.rows), fingerprint=data.train.fingerprint),
            test=_Split(images=len(data.test.rows), fingerprint=data.test.fingerprint),
            classes=data.class_names,
            classes_digest=_digest(json.dumps(data.class_names)),
            scale=data.scale,
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            require_format(path, content["format"], FORMAT)
            manifest = cls.model_validate(content)
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            raise DamagedFile(f"{path} cannot be read as a manifest.") from None
        splits = manifest.train.fingerprint + manifest.test.fingerprint
        names_agree = manifest.classes_digest in (None, _digest(json.dumps(manifest.classes)))
        if manifest.fingerprint != _digest(splits) or not names_agree:
            raise DamagedFile(f"{path} contradicts itself.")
        return manifest

    def save(self, path: Path) -> None:
        write_text(path, json.dumps(self.model_dump(), indent=1))


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()
