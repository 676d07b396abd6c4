"""Fetching a dataset's official files."""

import logging
from pathlib import Path
from typing import NamedTuple

from clbench.core.errors import UsageError, log
from clbench.data.ticker import Ticker

_RETRIES = 2
_TIMEOUT_SECONDS = 30


class Download(NamedTuple):
    file: str
    checksum: str | None  # "md5:..." or "sha256:..."; None where none is published
    mirrors: tuple[str, ...]  # addresses that `file` is appended to, tried in turn


def fetch(download: Download, folder: Path) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    file, unchecked = folder / download.file, download.checksum is None
    registry = {download.file: download.checksum}
    failures = []
    for mirror in download.mirrors:
        if unchecked:
            file.unlink(missing_ok=True)  # nothing vouches for an earlier try
        log.info("Downloading %s%s", mirror, download.file)
        progress = Ticker(download.file, "bytes")
        downloader = pooch.HTTPDownloader(progress, chunk_size=2**16, timeout=_TIMEOUT_SECONDS)
        store = pooch.create(folder, mirror, registry=registry, retry_if_failed=_RETRIES)
        try:
            store.fetch(download.file, downloader=downloader)
        except (OSError, ValueError) as error:
            failures.append(f"{mirror} ({_cause(error)})")
            continue
        if not (unchecked and _is_web_page(file)):
            return
        failures.append(f"{mirror} (it sent a web page)")
    raise UsageError(f"cannot download {download.file} from {' or '.join(failures)}.")


def _is_web_page(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(256).lstrip().lower().startswith((b"<!doctype html", b"<html"))


def _cause(error: Exception) -> str:
    from requests import HTTPError, RequestException

    if isinstance(error, HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    if isinstance(error, RequestException):
        return f"the connection failed: {type(error).__name__}"
    return str(error.strerror) if isinstance(error, OSError) else "its checksum is wrong"
