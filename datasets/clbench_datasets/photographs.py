"""What the benchmarks for pretrained networks share: large images, in more than one split."""

from clbench import UsageError
from clbench.data import ClassOptions, ClassSplit, Normalisation, Prepared, Source
from clbench_datasets.imagenet import NORMALISATION


class Photographs(Source):
    """Stored as papers prepare them for testing, but for the backbone's own crop to 224."""

    shape = (3, 256, 256)
    centre_crop = True
    class_count = 200

    total: int  # copies split the same images in different ways

    def check(self, data: Prepared) -> None:
        if (count := len(data.pixels)) != self.total:
            raise UsageError(f"it has {count:,} images, where a whole copy has {self.total:,}.")
        super().check(data)


class PhotographSplit(ClassSplit[ClassOptions]):
    usual_task_count = 10
    backbone = "timm/vit_base_patch16_224.augreg_in21k"

    def normalisation(self, task: int) -> Normalisation:
        return NORMALISATION
