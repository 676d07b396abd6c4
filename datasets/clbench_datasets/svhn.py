"""SVHN's cropped digits (Netzer et al., 2011), without the extra set."""

from collections.abc import Iterator

import numpy as np

from clbench.data import Copy, Download, Entry, Example, Source

_HOME = ("http://ufldl.stanford.edu/housenumbers/",)
_FILES = {"train": "train_32x32.mat", "test": "test_32x32.mat"}


class SvhnSource(Source):
    name, title = "svhn", "SVHN"
    shape = (3, 32, 32)
    class_count = 10
    class_names = tuple("0123456789")
    sizes = (73_257, 26_032)
    downloads = (
        Download(_FILES["train"], "md5:e26dedcc434d2e4c54c9b2d4a06d8373", _HOME),
        Download(_FILES["test"], "md5:eb5a983be6a315427106f1b164d9cef3", _HOME),
    )
    advice = "clbench reads the cropped digits: {train,test}_32x32.mat, or Parquet files."

    def find(self, folder: Entry) -> Copy | None:
        if any(map(folder.file, _FILES.values())):
            return {split: _matlab(folder.require(name)) for split, name in _FILES.items()}
        return self.parquet(folder)


def _matlab(file: Entry) -> Iterator[Example]:
    from scipy.io import loadmat

    with file.open() as stream:
        content = loadmat(stream, variable_names=("X", "y"))
        labels = [0 if label == 10 else int(label) for label in content["y"].ravel()]
        yield from zip(labels, np.moveaxis(content["X"], -1, 0), strict=True)
