"""The lower reference: one network learns each task in turn, with nothing against forgetting."""

from clbench import Method, Task, Traits
from clbench.kit import fit
from clbench_methods.benchmarks import EVERY_SCENARIO, tuned_rates
from clbench_methods.wsn import ADAM_RATES, SCHEDULE


class Finetune(Method):
    """Plain training on each task in turn, on WSN's schedule."""

    presets = (*SCHEDULE, *tuned_rates(cifar100=0.0003, fashion_mnist=0.0003))
    search_space = ADAM_RATES
    scenarios = EVERY_SCENARIO
    takes_frozen_backbone = True
    traits = Traits(reference=True)

    def learn(self, task: Task) -> None:
        fit(self.network, task, self.options)
