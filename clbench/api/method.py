"""The interface that every method implements."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from clbench.api.network import Network
from clbench.api.task import Task
from clbench.api.training import Training
from clbench.core import monitor
from clbench.core.identity import Chosen, chosen_tasks
from clbench.core.provenance import Plugin
from clbench.core.results import Traits
from clbench.core.settings import Between, Preset, Settings

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def overridable(function: FunctionT) -> FunctionT:
    """Mark a method's function as one that subclasses may replace, and `new-method` offers."""
    vars(function)["is_overridable"] = True
    return function


class Method(Plugin):
    """A continual-learning method. The first line of a subclass's docstring is its summary.

    The harness saves and measures `network` and `state`, a tree of dicts, lists, tensors and JSON
    scalars. Nothing else that `learn` leaves behind survives a restart.
    """

    Options: ClassVar[type[Settings]] = Training
    presets: ClassVar[tuple[Preset, ...]] = ()  # a later one wins
    search_space: ClassVar[Mapping[str, Between | Sequence[Any]]] = {}  # for `clbench tune`
    traits: ClassVar[Traits] = Traits()
    scenarios: ClassVar[tuple[str, ...]] = ("task",)  # any of task, domain and class
    takes_shared_head: ClassVar[bool] = False  # so does every method of the domain scenario
    takes_several_chosen_tasks: ClassVar[bool] = False  # it reads `chosen_tasks`
    takes_frozen_backbone: ClassVar[bool] = False  # it also works with backbone.frozen=true
    freezes_backbone: ClassVar[bool] = False  # it never trains the trunk, which must be pretrained
    needs_validation: ClassVar[bool] = False  # it is refused where there is no such data
    citation: ClassVar[str] = ""
    aliases: ClassVar[tuple[str, ...]] = ()
    version: ClassVar[int] = 1  # raise it when the same options would give another result

    def __init__(self, options: Any, network: Network, chosen_task: Chosen | None = None) -> None:
        self.options = options
        self.network = network
        self.task_count = len(network.outputs.class_counts)
        self.state: dict[str, Any] = {}
        self._chosen_task = chosen_task
        self.setup()

    @classmethod
    def needs_images(cls, options: Any) -> bool:
        """Whether it must run a frozen trunk itself. If not, it gets features for images."""
        return False

    def setup(self) -> None:
        """Fill in the first `state`, or refuse this network with a UsageError."""

    def learn(self, task: Task) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs a `learn(self, task)`")

    def learn_jointly(self, tasks: Sequence[Task]) -> None:
        """Called once, in place of `learn`, for a method with the `joint` trait."""
        raise NotImplementedError(f"{type(self).__name__} needs a `learn_jointly(self, tasks)`")

    def predict(self, x: Tensor, task_id: Any) -> Tensor:
        """Logits over the classes of a task that has been learned. It must change nothing.

        Outside the task scenario `task_id` is None, and the images are of any learned tasks.
        """
        return self.network.forward(x, task_id)

    def notes(self) -> list[str]:
        """What should be said beside the table of a finished run."""
        return []

    def record(self, kind: str, /, **values: Any) -> None:
        """Add an event of JSON values to the run's result."""
        monitor.emit("event", event={"kind": kind, **values})

    @property
    def chosen_tasks(self) -> tuple[int, ...]:
        """In ascending order."""
        if self._chosen_task is None:
            raise AttributeError("reading `chosen_task` needs Traits(uses_chosen_task=True)")
        return chosen_tasks(self._chosen_task)

    @property
    def chosen_task(self) -> int:
        if len(self.chosen_tasks) > 1:
            raise AttributeError("several tasks are chosen, so read `chosen_tasks`")
        return self.chosen_tasks[0]
