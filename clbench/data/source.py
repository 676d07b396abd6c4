"""A dataset as its publisher describes it: what it holds, where it is, and how it is laid out."""

from collections.abc import Iterable, Iterator

import numpy as np

from clbench.core.errors import UsageError, log
from clbench.core.names import SPLITS, spelling
from clbench.core.text import some
from clbench.data import layout, parquet
from clbench.data.canonical import Copy, Labels, Mask, Prepared, last_of_each_class
from clbench.data.downloads import Download
from clbench.data.entry import Entry
from clbench.data.pictures import Example, Size, read_images


class Source:
    """Labelled images, imported once into the cache and shared by any number of benchmarks."""

    name: str  # of its folder in the cache
    title: str  # in messages
    shape: tuple[int, int, int]  # channels, height, width
    class_count: int
    class_names: tuple[str, ...] = ()  # if empty, the copy's own names in ascending order
    sizes: tuple[int, int] | None = None  # training and test images in a whole copy
    balanced: bool = False  # a whole copy has equally many images of each class
    test_share: float | None = None  # of each class, if copies can come without a test split
    resize: bool = False  # resize image files to `shape`, instead of refusing other sizes
    centre_crop: bool = False  # or resize them in proportion, bicubically, and keep the centre
    fingerprints: tuple[str, str] | None = None  # of a known copy's training and test split
    downloads: tuple[Download, ...] = ()
    advice: str = ""  # for a user who has no copy, or one that is not recognised
    stamp: str = ""  # a cached copy is stale once this changes
    revision: str = ""  # of files that are imported again when they change; earlier copies hold
    scale: tuple[int, int] | None = None  # of its 16-bit images, once one has been read
    drop_repeats: bool = False  # published datasets keep theirs, as every paper has them

    def find(self, folder: Entry) -> Copy | None:
        """The copy that lies directly in `folder`, if any. Called on each folder searched."""
        return self.class_folders(folder) or self.parquet(folder)

    def bundled(self) -> Copy | None:
        """A copy that needs neither a download nor a path."""
        return None

    def is_class(self, name: str) -> bool:
        """Whether a folder of this name holds one of the classes."""
        return not self.class_names or spelling(name) in map(spelling, self.class_names)

    def hold_out(self, labels: Labels) -> Mask:
        """The test split of a copy that has none, given its labels in canonical order."""
        return last_of_each_class(labels, self.test_share or 0)

    def describe_split(self, data: Prepared) -> str | None:
        """Which split a whole copy has, where several are in use. The import prints it."""
        return None

    def check(self, data: Prepared) -> None:
        """Refuse a copy that is not whole."""
        counts = np.array([data.counts(data.train), data.counts(data.test)])
        sizes, classes = counts.sum(axis=1), counts.any(axis=0).sum()
        odd = (counts == 0).any(axis=0)
        if self.balanced and self.sizes:
            odd |= (counts.T * self.class_count != self.sizes).any(axis=1)
        if classes == self.class_count and not odd.any() and self.sizes in (None, tuple(sizes)):
            return
        whole = "{:,} and {:,} in ".format(*self.sizes) if self.sizes else ""
        named = [
            f"{data.class_names[c]} ({counts[0, c]} and {counts[1, c]})" for c in odd.nonzero()[0]
        ]
        raise UsageError(
            f"it has {sizes[0]:,} training and {sizes[1]:,} test images in {classes} classes, "
            f"where a whole copy has {whole}{self.class_count} classes."
            + (f" Classes that are off: {some(named)}." if named else "")
        )

    def class_folders(self, folder: Entry) -> Copy | None:
        """Read `SPLIT/CLASS/*` or, given a `test_share`, `CLASS/*`."""
        parents = layout.split_folders(folder)
        if not parents and self.test_share and folder.name.lower() not in SPLITS:
            parents = {"all": folder}
        splits = {split: parent for split, parent in parents.items() if self._holds_classes(parent)}
        if others := [f for p in splits.values() for f in p.folders if not self.is_class(f.name)]:
            log.warning("Left out, as no class of %s: %s", self.title, some(map(str, others)))
        classes = {split: layout.classes_in(p, self.is_class) for split, p in splits.items()}
        return self.choose_splits(
            {split: self.images(layout.labelled(found)) for split, found in classes.items()}
        )

    def parquet(self, folder: Entry, image: str = "image", label: str = "label") -> Copy | None:
        """Read Hugging Face's `SPLIT-*.parquet` files that have these two columns."""
        columns = (image, label)

        def is_class(name: str) -> bool:
            return not self.class_names or self.is_class(name)

        return self.choose_splits(
            {
                split: parquet.read_rows(
                    files, columns, self.shape[0], self._size, is_class, self.centre_crop
                )
                for split, files in parquet.shards(folder, columns).items()
            }
        )

    def choose_splits(self, found: Copy) -> Copy | None:
        """The splits to use, of those found: "val" stands in where there is no "test"."""
        chosen = dict(found)
        if "val" in chosen:
            if "test" in chosen:
                log.warning(
                    "Left out the validation split of %s, which has a test split.", self.title
                )
            chosen.setdefault("test", chosen.pop("val"))
        return chosen or None

    def images(self, files: Iterable[tuple[int | str, Entry]]) -> Iterator[Example]:
        """Decode image files, each paired with its class."""
        return read_images(files, self.shape[0], self._size, centre_crop=self.centre_crop)

    @property
    def _size(self) -> Size | None:
        return self.shape[1:] if self.resize or self.centre_crop else None

    def _holds_classes(self, parent: Entry) -> bool:
        count = sum(self.is_class(child.name) for child in parent.folders)
        return len(parent.folders) / 2 < count <= self.class_count
