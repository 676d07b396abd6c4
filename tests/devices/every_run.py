"""A short run of every method in every scenario, with each optional branch switched on."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import clbench
from clbench import Split
from clbench.commands.check.patterns import Patterns
from clbench.commands.check.small_transformer import SmallTransformer
from clbench.planning import registry
from helpers import planned_jobs

RUNS = [(m.name, scenario) for m in clbench.available("methods") for scenario in m.scenarios]
EAGER = {
    **{"epochs": 1, "batch_size": 32, "revisit_epochs": 1, "threshold": 0, "keep_if_better": True},
    **{"agreement": -1, "trust_threshold": 0, "candidates": 2, "transfer": True, "max_bits": 2},
    **{"memory_size": 48, "replay_batch": 8, "importance_images": 8},
    **{"projections": 160, "adapter": True, "adapter_epochs": 1, "components": 8},
}


class Augmented(Patterns):
    crop_padding, flip = 1, True


def job_of(method, scenario, device, out):
    cls = registry.method(method).cls
    (job,) = planned_jobs(
        methods=method,
        scenario=scenario,
        dataset=Augmented,
        backbone=SmallTransformer if cls.freezes_backbone else "small_cnn",
        seeds=1,
        tasks=3,
        set={key: value for key, value in EAGER.items() if key in cls.Options.model_fields},
        device="cpu",
        out=out,
    )
    return replace(job, device=device)


@contextmanager
def watching_steps(tell):
    """Calls `tell(True)` before an epoch's first batch is drawn, and `tell(False)` at its end."""
    batches, open_epochs = Split.training_batches, []

    def watched(*arguments):
        open_epochs.append(tell(True))
        try:
            yield from batches(*arguments)
        finally:
            open_epochs.pop()
            tell(bool(open_epochs))

    with patch.object(Split, "training_batches", watched):
        yield
