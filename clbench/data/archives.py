"""Zip and tar files seen as folders. Nothing is extracted, so nothing can land outside."""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, cast

from clbench.data.entry import Entry, is_litter, reading
from clbench.data.limits import BYTES, FILES

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")

_MOST_BYTES_HELD = 100_000_000
_Member = tuple[str, int, Callable[[], IO[bytes]] | None]  # no opener: a folder or a link


def as_folder(archive: Entry, handles: ExitStack) -> Entry:
    """The contents of `archive`, readable until `handles` closes."""
    root = Entry(archive.location)
    folders: dict[tuple[str, ...], Entry] = {(): root}

    def folder_at(parts: tuple[str, ...]) -> Entry:
        if parts not in folders:
            folders[parts] = Entry("/".join((root.location, *parts)))
            folder_at(parts[:-1]).children.append(folders[parts])
        return folders[parts]

    unpacked = 0
    with reading(f"the archive {archive}, which may be truncated or damaged"):
        stream = handles.enter_context(archive.stream())
        members = _zip_members if stream.read(2) == b"PK" else _tar_members
        stream.seek(0)
        for position, (path, size, opener) in enumerate(members(stream), 1):
            unpacked += size
            FILES.enforce(position, archive)
            BYTES.enforce(unpacked, archive)
            parts = tuple(part for part in path.replace("\\", "/").split("/") if part.strip("."))
            if opener and parts and not any(map(is_litter, parts)):
                file = Entry("/".join((root.location, *parts)), opener, position)
                folder_at(parts[:-1]).children.append(file)
    return root


def _zip_members(stream: IO[bytes]) -> Iterator[_Member]:
    archive = zipfile.ZipFile(stream)
    for info in archive.infolist():
        yield info.filename, info.file_size, None if info.is_dir() else partial(archive.open, info)


def _tar_members(stream: IO[bytes]) -> Iterator[_Member]:
    try:
        archive = tarfile.open(fileobj=stream)  # noqa: SIM115 (the caller closes the stream)
    except tarfile.ReadError:
        raise ValueError("it is neither a zip nor a tar file") from None

    def opened(info: tarfile.TarInfo) -> IO[bytes]:
        # Decoders seek backwards, and each such seek would decompress the archive from its start.
        member = cast(IO[bytes], archive.extractfile(info))
        return io.BytesIO(member.read()) if info.size <= _MOST_BYTES_HELD else member

    for info in archive:
        yield info.name, info.size, partial(opened, info) if info.isfile() else None
    archive.fileobj.read(2**20)  # past the padding to the very end, where gzip checks its CRC
