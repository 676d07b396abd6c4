"""LwF: on the new task's images, the old outputs must stay as the previous network gives them."""

from torch import Tensor
from torch.nn import functional as F

from clbench import Batch, Task, Training, option
from clbench.kit import Teacher, distillation, fit, trainable
from clbench_methods.classic import Classic
from clbench_methods.penalty import STRENGTH

TEMPERATURE = "T: divides the logits of the teacher and the student."


class Lwf(Classic):
    """Learning without forgetting: L = CE + λ · distillation of each old task's outputs."""

    class Options(Training):
        strength: float = option(1.0, STRENGTH, ge=0)
        temperature: float = option(2.0, TEMPERATURE, gt=0)
        warm_up: bool = option(False, "First train a later task's outputs alone.")

    options: Options
    citation = "Li and Hoiem, Learning without Forgetting, ECCV 2016"

    def learn(self, task: Task) -> None:
        network, options, outputs = self.network, self.options, self.network.outputs
        if task.index == 0:
            fit(network, task, options)
            return
        if options.warm_up and not outputs.tasks_share_units:
            self.warm_up(task)
        teacher, old = Teacher(network), [outputs.of(each) for each in range(task.index)]
        if outputs.scenario == "class":  # one softmax, over all the old classes
            old = [slice(0, old[-1].stop)]
        trained_units = slice(outputs.active) if outputs.has_one_head else outputs.of(task.index)

        def loss(batch: Batch) -> Tensor:
            logits, taught = network.all_logits(batch.x, task.index), teacher(batch.x, task.index)
            kept = sum(distillation(logits[:, u], taught[:, u], options.temperature) for u in old)
            return F.cross_entropy(logits[:, trained_units], batch.y) + options.strength * kept

        parameters = trainable(network, range(task.index + 1), options)
        fit(network, task, options, parameters=parameters, loss=loss)

    def warm_up(self, task: Task) -> None:
        network, units = self.network, self.network.outputs.of(task.index)
        first_label = 0 if network.knows_task else units.start

        def loss(batch: Batch) -> Tensor:
            logits = network.all_logits(batch.x, task.index)[:, units]
            return F.cross_entropy(logits, batch.y - first_label)

        options = self.options.model_copy(update={"weight_decay": 0})  # it would reach old units
        fit(network, task, options, parameters=[network.head(task.index)], loss=loss, label="head")
