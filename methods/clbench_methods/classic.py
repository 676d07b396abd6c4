"""What the classic baselines share: fine-tuning's schedule, so that they differ only in method."""

from typing import ClassVar

from clbench import Method, Preset
from clbench_methods.benchmarks import EVERY_SCENARIO
from clbench_methods.wsn import ADAM_RATES, SCHEDULE

HSU, MAMMOTH = "Hsu et al.'s code", "Mammoth's code"


class Classic(Method):
    presets: ClassVar[tuple[Preset, ...]] = (*SCHEDULE, Preset("ours", train_norm=True))
    search_space = ADAM_RATES
    scenarios: ClassVar[tuple[str, ...]] = EVERY_SCENARIO
    takes_frozen_backbone = True
