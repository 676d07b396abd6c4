"""The upper reference: one network learns all tasks at once, so nothing can be forgotten."""

from collections.abc import Sequence

from clbench import Method, Task, Traits
from clbench.kit import fit
from clbench_methods.benchmarks import tuned_rates
from clbench_methods.sgd import SGD_RATES, UNCONSTRAINED_SCHEDULE, Sgd


class Multitask(Method):
    """Joint training on all tasks' data, each example on its own head."""

    Options = Sgd
    options: Sgd
    presets = (*UNCONSTRAINED_SCHEDULE, *tuned_rates(cifar100=0.03, fashion_mnist=0.1))
    search_space = SGD_RATES
    traits = Traits(reference=True, joint=True)

    def learn_jointly(self, tasks: Sequence[Task]) -> None:
        fit(self.network, tasks, self.options)
