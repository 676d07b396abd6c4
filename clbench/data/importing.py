"""Getting sources into the cache, from the user's files or from their publishers."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from clbench.core.errors import DamagedFile, UsageError, log
from clbench.core.text import printable
from clbench.data import cache
from clbench.data.canonical import Copy, OtherDataset, Prepared, arrange
from clbench.data.downloads import fetch
from clbench.data.entry import Entry
from clbench.data.search import Search
from clbench.data.source import Source


def import_paths(sources: Sequence[Source], paths: Sequence[Path], root: Path) -> None:
    """Import the first whole copy of each source. Finding only some of them is no error."""
    wanted = list(sources)
    refusals: dict[Source, str] = {}
    lookalikes: list[str] = []
    with Search(paths, [source.name for source in sources]) as search:
        for folder in search:
            for source in list(wanted):
                try:
                    if _import_folder(source, folder, root):
                        wanted.remove(source)
                except OtherDataset as error:
                    lookalikes.append(f"{folder} is not {source.title}: {error}")
                except UsageError as error:
                    refusals.setdefault(source, f"{source.title} in {folder} is refused: {error}")
            if not wanted:
                break
    if refused := [refusals[source] for source in wanted if source in refusals]:
        raise UsageError("\n".join(refused))
    doubts = [*map(str, search.unreadable)]
    if len(wanted) == len(sources):
        titles = " or ".join(source.title for source in sources)
        advice = [source.advice for source in sources if len(sources) == 1]
        summary = f"found no copy of {titles} in {', '.join(map(str, paths))}."
        raise UsageError("\n".join([summary, *doubts, *lookalikes, *advice]).strip())
    for doubt in [*refusals.values(), *(doubts if wanted else ())]:
        log.warning("Passed over: %s", doubt)


def obtain(source: Source, root: Path) -> None:
    """Import `source` without the user's help, unless another process has done so."""
    folder = root / source.name
    with cache.locked(folder):
        with suppress(DamagedFile):
            if cache.read(folder, source):
                return
        if copy := source.bundled():
            _store(source, copy, folder)
            return
        downloads = folder / "clbench-downloads"  # it is deleted, so no user's folder must have it
        _download(source, downloads)
        import_paths([source], [downloads / source.downloads[0].file], root)
        shutil.rmtree(downloads, ignore_errors=True)


def _download(source: Source, folder: Path) -> None:
    remedy = f"Import a copy with `clbench prepare DATASET --from PATH`. {source.advice}".strip()
    if not source.downloads:
        raise UsageError(f"{source.title} has no official download. {remedy}")
    try:
        for download in source.downloads:
            fetch(download, folder)
    except UsageError as error:
        raise UsageError(f"{error} {remedy}") from None


def _import_folder(source: Source, folder: Entry, root: Path) -> bool:
    copy = source.find(folder)
    if copy:
        log.info("Reading %s as %s", folder, source.title)
        with cache.locked(root / source.name):
            _store(source, copy, root / source.name)
    return bool(copy)


def announce(title: str, data: Prepared) -> None:
    sizes = f"{len(data.train.rows):,} training and {len(data.test.rows):,} test images"
    log.info("Prepared %s: %s, fingerprint %s", title, sizes, data.fingerprint[:12])
    rows = zip(data.class_names, data.counts(data.train), data.counts(data.test), strict=True)
    classes = [f"{printable(name)} ({train:,} + {test:,})" for name, train, test in rows]
    log.info("Its %d classes (training + test images): %s", len(classes), ", ".join(classes))


def _store(source: Source, copy: Copy, folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder) as scratch:
        data = arrange(copy, scratch, source)
        cache.write(folder, data, source)
    announce(source.title, data)
    if split := source.describe_split(data):
        log.info("Its split is %s", split)
    if source.fingerprints not in (None, (data.train.fingerprint, data.test.fingerprint)):
        log.warning(
            "This copy of %s is whole, but its content differs from the known copy's. "
            "Its runs have their own identity.",
            source.title,
        )
