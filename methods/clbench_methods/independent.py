"""The reference for transfer: tasks share nothing, so none helps or harms another."""

from torch import Tensor

from clbench import Method, Task, Traits
from clbench.kit import fit
from clbench_methods.benchmarks import tuned_rates
from clbench_methods.wsn import ADAM_RATES, SCHEDULE


class Independent(Method):
    """A new network for each task, on WSN's schedule."""

    presets = (*SCHEDULE, *tuned_rates(cifar100=0.001, fashion_mnist=0.001))
    search_space = ADAM_RATES
    traits = Traits(forget_free=True, reference=True, independent=True, stores_weights=False)

    def setup(self) -> None:
        self.state = {"trunks": []}

    def learn(self, task: Task) -> None:
        trunk = self.network.trunk
        trunk.load_state_dict(self.network.fresh_parameters(), strict=False)
        fit(self.network, task, self.options)
        self.state["trunks"].append({n: p.detach().clone() for n, p in trunk.named_parameters()})

    def predict(self, x: Tensor, task_id: int) -> Tensor:
        return self.network.forward(x, task_id, self.state["trunks"][task_id])
