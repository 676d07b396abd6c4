"""Benchmarks that deal the classes of cached sources out to tasks."""

from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import BeforeValidator

from clbench.core.errors import DamagedFile, UsageError, log
from clbench.core.settings import Settings, option
from clbench.core.text import some
from clbench.data import cache, importing
from clbench.data.benchmark import Benchmark, Images, OptionsT, TaskData, TaskPlan
from clbench.data.canonical import Labels, Mask, Part, Prepared
from clbench.data.conversion import Conversion
from clbench.data.manifest import Manifest
from clbench.data.pictures import Pixels
from clbench.data.source import Source

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]  # each channel's mean, and its std

_VALUES_MEASURED = 4_000_000


def _none_is_zero(share: object) -> object:
    return 0 if share is None else share


class SplitOptions(Settings):
    validation: Annotated[float, BeforeValidator(_none_is_zero)] = option(
        0.1, "The share of each class's training images held out for validation.", ge=0, le=0.5
    )


class SplitBenchmark(Benchmark[OptionsT]):
    """Cuts `class_order` into `task_count` runs, each of which must lie within one source.

    Classes are numbered through `sources` in turn. A subclass sets `sources` and `task_count`.
    """

    Options: ClassVar[type[Settings]] = SplitOptions
    sources: Sequence[Source]

    @property
    def has_validation(self) -> bool:
        return self._validation_share > 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.sources[0].shape

    def class_order(self, seed: int) -> Sequence[int]:
        return range(sum(source.class_count for source in self.sources))

    def task_classes(self, seed: int) -> list[Labels]:
        return np.array_split(np.array(self.class_order(seed), np.int64), self.task_count)

    def normalisation(self, task: int) -> Normalisation | None:
        """Published values. With None, they are measured on the source's training images."""
        return None

    def transform(self, pixels: Pixels, task: int) -> Pixels:
        """Bring a task's stored images (image, height, width, channel) to the benchmark's shape."""
        return pixels

    def fingerprint(self) -> str | None:
        if self._missing():
            return None
        return self._joined([self._data(source).fingerprint for source in self.sources])

    def use_copy(self, fingerprint: str) -> bool:
        for known, manifests in self._copies().items():
            if known.startswith(fingerprint):
                for source, manifest in zip(self.sources, manifests, strict=True):
                    self._opened[source] = self._read(source, manifest)
                break
        return super().use_copy(fingerprint)

    def prepare(self, paths: Sequence[Path] = ()) -> None:
        before = list(self._copies())
        try:
            if paths:
                importing.import_paths(self.sources, paths, self.cache)
            else:
                self._obtain_missing()
        finally:
            self._opened.clear()
        if missing := self._missing():
            titles = ", ".join(source.title for source in missing)
            log.warning("Still missing: %s. Add --from for each, or drop it to download.", titles)
        elif before and before[0] != (now := self.fingerprint()):
            log.info(
                "New runs use this copy. Earlier ones stay in the cache: %s. To continue a stopped "
                "run on one, repeat its command with --fingerprint and that number.",
                some(known[:12] for known in before if known != now),
            )

    def conversion(self) -> Conversion | None:
        """None if the benchmark changes its images after the import."""
        source, *others = self.sources
        noise = np.random.RandomState(0).randint(256, size=(2, *source.shape[1:], source.shape[0]))
        transformed = (self.transform(noise.astype(np.uint8), t) for t in range(self.task_count))
        if others or type(self).load is not SplitBenchmark.load:
            return None
        is_as_imported = all(np.array_equal(pixels, noise) for pixels in transformed)
        return Conversion(self._data(source).scale, source.centre_crop) if is_as_imported else None

    def plan(self, seed: int) -> list[TaskPlan]:
        plans = []
        measured: dict[Source, Normalisation] = {}
        for task, classes in enumerate(self.task_classes(seed)):
            source, own_labels = self._locate(classes)
            data = self._data(source)
            published = self.normalisation(task)
            if not published and source not in measured:
                sample = data.take(data.train, slice(1 + _VALUES_MEASURED // data.pixels[0].size))
                measured[source] = _measure(self.transform(sample, task))
            names = tuple(data.class_names[label] for label in own_labels)
            plans.append(TaskPlan(tuple(classes.tolist()), names, *(published or measured[source])))
        return plans

    def load(self, seed: int, task: int) -> TaskData:
        source, own_labels = self._locate(self.task_classes(seed)[task])
        data = self._data(source)
        in_task = np.full(len(data.class_names), -1, np.int64)
        in_task[own_labels] = range(len(own_labels))

        def images(part: Part, allowed: Mask | bool = True) -> Images:
            labels = in_task[part.labels]
            chosen = (labels >= 0) & allowed
            return Images(self.transform(data.take(part, chosen), task), labels[chosen])

        held = _validation(data.train.labels, own_labels, self._validation_share, seed)
        return TaskData(images(data.train, ~held), images(data.train, held), images(data.test))

    @property
    def _validation_share(self) -> float:
        options = self.options if isinstance(self.options, SplitOptions) else SplitOptions()
        return options.validation

    def _locate(self, classes: Labels) -> tuple[Source, Labels]:
        """The source that holds `classes`, and its own labels for them."""
        for source in self.sources:
            if classes.min() >= 0 and classes.max() < source.class_count:
                return source, classes
            classes = classes - source.class_count
        raise UsageError(f"a task of {type(self).__name__} does not lie within one source.")

    @cached_property
    def _opened(self) -> dict[Source, Prepared | None]:
        return {}

    def _open(self, source: Source) -> Prepared | None:
        if source not in self._opened:
            self._opened[source] = self._read(source)
        return self._opened[source]

    def _read(self, source: Source, manifest: Manifest | None = None) -> Prepared | None:
        folder = self.cache / source.name
        try:
            return cache.read(folder, source, manifest)
        except DamagedFile as damage:
            log.warning("The cache %s is damaged, and must be prepared again: %s", folder, damage)
            return None

    def _copies(self) -> dict[str, tuple[Manifest, ...]]:
        """Each way to take one cached copy of every source, by fingerprint, the current first."""
        choices = product(*(cache.copies(self.cache / s.name, s) for s in self.sources))
        return {self._joined([part.fingerprint for part in choice]): choice for choice in choices}

    def _data(self, source: Source) -> Prepared:
        if data := self._open(source):
            return data
        raise UsageError(f"{source.title} is not prepared in {self.cache}, or has changed since.")

    def _joined(self, fingerprints: Sequence[str]) -> str:
        joined = "".join(fingerprints)
        return joined if len(fingerprints) == 1 else sha256(joined.encode()).hexdigest()

    def _missing(self) -> list[Source]:
        return [source for source in self.sources if not self._open(source)]

    def _obtain_missing(self) -> None:
        failures = []
        for source in self._missing():
            try:
                importing.obtain(source, self.cache)
            except UsageError as error:
                failures.append(str(error))
        if failures:
            raise UsageError("\n".join(failures))


def _validation(labels: Labels, classes: Labels, share: float, seed: int) -> Mask:
    held = np.zeros(len(labels), bool)
    for label in classes if share else ():
        # RandomState's stream is frozen, which a Generator's is not.
        rows = np.random.RandomState([seed, label]).permutation(np.flatnonzero(labels == label))
        held[rows[: max(1, round(share * len(rows)))]] = True
    return held


def _measure(pixels: Pixels) -> Normalisation:
    channels = [pixels[..., channel] / 255 for channel in range(pixels.shape[-1])]
    mean = tuple(round(float(values.mean()), 4) for values in channels)
    return mean, tuple(round(float(values.std()), 4) or 1.0 for values in channels)
