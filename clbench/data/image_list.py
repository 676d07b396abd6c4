"""A CSV file that lists images, with their labels and perhaps their tasks, as a benchmark."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from clbench.core.errors import UsageError, log
from clbench.core.identity import SCENARIOS, grouped
from clbench.core.names import folded, natural_order
from clbench.core.text import printable, some
from clbench.data.benchmark import TaskPlan
from clbench.data.canonical import Copy, Labels
from clbench.data.classes import ClassOptions
from clbench.data.layout import require_enough
from clbench.data.list_file import Row, read_rows
from clbench.data.manifest import Manifest
from clbench.data.own_files import FileBenchmark, FileOptions, FileSource, digest
from clbench.data.source import Source

SUFFIXES = (".csv", ".tsv")
# A dash is a minus sign only at the start or after a space, and not as in "task-2".
_NUMBERED = re.compile(r"(\D*?)((?:(?<!\S)-)?[0-9]+(?:[.,][0-9]+)?)(\D*)")


class _Classes:
    """A class is a label within a task. They are numbered by label, as folders would be."""

    def __init__(self, rows: Sequence[Row]) -> None:
        labels, tasks = _spellings(r.label for r in rows), _spellings(r.task for r in rows)
        self.merged = [*_about_letter_case(rows)]
        self.tasks = _in_order([*tasks.values()])
        found = {(labels[folded(r.label)], tasks[folded(r.task)]) for r in rows}
        pairs = sorted(found, key=lambda pair: (natural_order(pair[0]), self.tasks.index(pair[1])))
        self.labels = [label for label, _ in pairs]
        self.recurring = {label for label, count in Counter(self.labels).items() if count > 1}
        self.names = {
            (folded(label), folded(task)): f"{label} in task {task}"
            if label in self.recurring
            else label
            for label, task in pairs
        }
        by_task = grouped(range(len(pairs)), lambda number: pairs[number][1])
        self.by_task = [by_task[task] for task in self.tasks] if any(self.tasks) else []

    def name_of(self, row: Row) -> str:
        return self.names[folded(row.label), folded(row.task)]


def _in_order(tasks: list[str]) -> list[str]:
    """By their numbers if they differ in nothing else, or else as they are listed."""
    parts = {task: _NUMBERED.fullmatch(folded(task)) for task in tasks}
    numbers = {task: float(found[2].replace(",", ".")) for task, found in parts.items() if found}
    if (
        len(numbers) < len(tasks)
        or len({found.group(1, 3) for found in parts.values() if found}) > 1
    ):
        return tasks
    return sorted(tasks, key=numbers.__getitem__)


def _about_letter_case(rows: Sequence[Row]) -> Iterator[str]:
    """Labels that differ only in case are one class. As single letters they may well be two."""
    for alike in grouped(rows, lambda row: folded(row.label)).values():
        if other := next((row for row in alike if row.label != alike[0].label), None):
            both = " and ".join(f"{row.label} ({row.image.place})" for row in (alike[0], other))
            if len(other.label) == 1:
                raise UsageError(f"the labels {both} differ only in letter case. Rename one.")
            yield both


def _spellings(texts: Iterable[str]) -> dict[str, str]:
    """The first spelling of each, in the order of their first rows."""
    spellings: dict[str, str] = {}
    for text in texts:
        spellings.setdefault(folded(text), text)
    return spellings


class _ListSource(FileSource):
    def __init__(
        self, path: Path, options: FileOptions, rows: Sequence[Row], classes: _Classes
    ) -> None:
        super().__init__(path, options)
        self._classes, self._by_split = classes, grouped(rows, lambda row: row.split)
        if "train" not in self._by_split:
            raise UsageError(f"no row of {path} has the split train.")
        train = self._by_split["train"]
        test = self._by_split.get("test") or self._by_split.get("val")
        splits = {
            split: [(classes.name_of(row), row.image) for row in members]
            for split, members in (
                {"train": train, "test": test} if test else {"all": train}
            ).items()
        }
        for split, files in splits.items():
            counts = dict.fromkeys(classes.names.values(), 0) | Counter(name for name, _ in files)
            subject = path if split == "all" else f"the {split} split of {path}"
            require_enough(subject, counts, least={"all": 3, "train": 2, "test": 1}[split])
        self.describe([*classes.names.values()], splits)
        self.revision = digest(self.revision + repr([(r.label, r.task, r.split) for r in rows]))

    def bundled(self) -> Copy:
        if {"val", "test"} <= self._by_split.keys():
            log.warning("Left out the validation split of %s, which has a test split.", self.title)
        if self._classes.merged:
            log.warning("Each of these pairs is one class: %s.", some(self._classes.merged, "; "))
        if self._classes.by_task:
            log.info("Its tasks, in order: %s", some(map(printable, self._classes.tasks), most=20))
        return super().bundled()


class ListBenchmark(FileBenchmark):
    rows: ClassVar[list[Row]]
    classes: ClassVar[_Classes]

    @cached_property
    def sources(self) -> Sequence[Source]:  # type: ignore[override]
        return (_ListSource(self.path, self.options, self.rows, self.classes),)

    def _copies(self) -> dict[str, tuple[Manifest, ...]]:
        """The list says what each task is, so an earlier copy serves only if it has its classes."""
        copies, names = super()._copies().items(), self.sources[0].class_names
        return {known: parts for known, parts in copies if parts[0].classes == names}


class TaskListBenchmark(ListBenchmark):
    """The list has a column of tasks."""

    @property
    def task_count(self) -> int:
        usual = ClassOptions()
        for key in ("tasks", "first_task", "task_sizes", "classes", "class_order"):
            if getattr(self.options, key) != getattr(usual, key):
                raise UsageError(
                    f"the task column of {self.path.name} takes the place of data.{key}."
                )
        return len(self.classes.by_task)

    def task_classes(self, seed: int) -> list[Labels]:
        return [np.array(members, np.int64) for members in self.classes.by_task]

    def plan(self, seed: int) -> list[TaskPlan]:
        return [
            replace(plan, class_names=tuple(self.classes.labels[c] for c in plan.classes))
            for plan in super().plan(seed)
        ]

    def _joined(self, fingerprints: Sequence[str]) -> str:
        return digest(f"{fingerprints[0]} {self.classes.by_task}")


def image_list(file: Path) -> type[ListBenchmark]:
    """The benchmark of a file with the columns path and label, and perhaps task and split."""
    rows = read_rows(file)
    classes = _Classes(rows)
    for task, members in zip(classes.tasks, classes.by_task, strict=False):
        if len(members) < 2:
            raise UsageError(f"task {task} of {file} has one class, and needs at least two.")
    declared = {
        "__doc__": "A list of your own images.",
        "name": file.stem,
        "path": file,
        "rows": rows,
        "classes": classes,
        # A label that recurs would get two output units, and nothing to choose between them by.
        "scenarios": ("task", "domain") if classes.recurring else SCENARIOS,
    }
    return type("ImageList", (TaskListBenchmark if classes.by_task else ListBenchmark,), declared)
