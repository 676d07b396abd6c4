"""Bounds on what an import will read, far above what any built-in dataset needs."""

from typing import NamedTuple

from clbench.core.errors import UsageError


class Limit(NamedTuple):
    most: int
    unit: str

    def enforce(self, amount: int, subject: object) -> None:
        if amount > self.most:
            raise UsageError(f"{subject} is past the limit of {self.most:,} {self.unit}.")


FILES = Limit(2_000_000, "files")
BYTES = Limit(32 * 10**9, "unpacked bytes")
PIXELS = Limit(80_000_000, "pixels in one image")
LIST_BYTES = Limit(500 * 10**6, "bytes in a list of images")
