"""Making a new image into what an import would have made of it."""

import os
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from clbench.data.depth import Deep, Scale
from clbench.data.entry import disk_file, reading
from clbench.data.pictures import Pixels, decode, to_pixels

Picture = str | os.PathLike | Image.Image  # type: ignore[type-arg]


@dataclass(frozen=True)
class Conversion:
    scale: tuple[int, int] | None = None  # of the data's 16-bit images, if it had any
    centre_crop: bool = False

    def __call__(self, picture: Picture, shape: tuple[int, int, int]) -> Pixels:
        channels, size, scale = shape[0], shape[1:], self._eight_bit
        if isinstance(picture, Image.Image):
            with reading("an image"):
                return to_pixels(picture, channels, size, scale, centre_crop=self.centre_crop)
        file = disk_file(str(Path(picture).expanduser()))
        with file.open() as stream:
            return decode(stream, channels, size, file, scale, self.centre_crop)

    def _eight_bit(self, values: Deep) -> Pixels:
        if self.scale is None:
            raise ValueError("it has 16 bits, for which the model knows no scale. Save it with 8")
        return Scale(*self.scale).apply(values)
