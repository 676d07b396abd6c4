"""The upper reference: one network learns all tasks at once, so nothing can be forgotten."""

from collections.abc import Sequence

from clbench import Method, Preset, Task, Traits
from clbench.kit import fit
from clbench_methods.benchmarks import EVERY_SCENARIO, PRETRAINED_ADAM, PUBLISHED, tuned_rates
from clbench_methods.sgd import GPM_PAPER, UNCONSTRAINED_SCHEDULE, Sgd
from clbench_methods.wsn import ADAM_RATES


class Multitask(Method):
    """Joint training on all tasks' data at once."""

    Options = Sgd
    options: Sgd
    presets = (
        *UNCONSTRAINED_SCHEDULE,
        # Ten epochs of plain SGD underfit, and would not bound the methods that train with Adam.
        Preset("ours", optimizer="adam", lr=1e-3),
        Preset("ours", None, "digits", lr=0.01),
        Preset(GPM_PAPER, "paper", PUBLISHED, optimizer="sgd"),
        *PRETRAINED_ADAM,
        Preset.pretrained("ours", batch_norm=False, optimizer="adam"),
        *tuned_rates(cifar100=0.001, fashion_mnist=0.001),
    )
    search_space = ADAM_RATES
    scenarios = EVERY_SCENARIO
    takes_frozen_backbone = True
    traits = Traits(reference=True, joint=True)

    def learn_jointly(self, tasks: Sequence[Task]) -> None:
        fit(self.network, tasks, self.options)
