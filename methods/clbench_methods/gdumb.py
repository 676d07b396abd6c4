"""GDumb: keep a balanced sample of all classes, and train a new network on nothing else."""

from dataclasses import replace

from clbench import Method, Preset, Task, Training, option
from clbench.kit import Buffer, fit
from clbench_methods.benchmarks import PRETRAINED_ADAM
from clbench_methods.replay import MEMORY_SIZE
from clbench_methods.wsn import ADAM_RATES

CODE = "GDumb's code"


class Gdumb(Method):
    """Greedy sampler, dumb learner: after each task, a new network learns the memory alone."""

    class Options(Training):
        memory_size: int = option(500, MEMORY_SIZE, ge=2)

    options: Options
    presets = (
        Preset(CODE, epochs=128, batch_size=16, train_norm=True),
        Preset("ours", None, "digits", epochs=10),
        # An epoch is one pass over the small memory, so ten would leave it far from fitted.
        Preset("ours", "fast", epochs=32, batch_size=16),
        *PRETRAINED_ADAM,
    )
    search_space = ADAM_RATES
    scenarios = ("class",)
    takes_frozen_backbone = True
    citation = "Prabhu, Torr and Dokania, GDumb: A Simple Approach, ECCV 2020"

    def setup(self) -> None:
        self.state = {"memory": {}}

    def learn(self, task: Task) -> None:
        memory = Buffer(self.state["memory"], self.options.memory_size)
        memory.balance(task)
        self.network.reinitialise()
        stored = replace(task.train, x=memory["x"], y=memory["y"])
        fit(self.network, replace(task, train=stored), self.options)
