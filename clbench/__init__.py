"""A benchmark harness for task-incremental continual learning.

Names load on first use, so that `clbench --help` and reports never import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clbench.api.backbone import Backbone as Backbone
    from clbench.api.backbone import Trunk as Trunk
    from clbench.api.method import Method as Method
    from clbench.api.network import Network as Network
    from clbench.api.task import Batch as Batch
    from clbench.api.task import Split as Split
    from clbench.api.task import Task as Task
    from clbench.api.training import Training as Training
    from clbench.catalogue import available as available
    from clbench.catalogue import prepare as prepare
    from clbench.catalogue import show as show
    from clbench.contract import check as check
    from clbench.errors import RunError as RunError
    from clbench.errors import UsageError as UsageError
    from clbench.model import load_model as load_model
    from clbench.reporting import Report as Report
    from clbench.reporting import report as report
    from clbench.reproduction import reproduce as reproduce
    from clbench.scaffold import new_method as new_method
    from clbench.settings import Between as Between
    from clbench.settings import Preset as Preset
    from clbench.settings import Settings as Settings
    from clbench.settings import option as option
    from clbench.spec import RunResult as RunResult
    from clbench.spec import Traits as Traits
    from clbench.states import status as status
    from clbench.sweep import run as run
    from clbench.tuning import tune as tune

_HOMES = {
    "Backbone": "api.backbone",
    "Trunk": "api.backbone",
    "Method": "api.method",
    "Network": "api.network",
    "Batch": "api.task",
    "Split": "api.task",
    "Task": "api.task",
    "Training": "api.training",
    "available": "catalogue",
    "prepare": "catalogue",
    "show": "catalogue",
    "check": "contract",
    "RunError": "errors",
    "UsageError": "errors",
    "load_model": "model",
    "Report": "reporting",
    "report": "reporting",
    "reproduce": "reproduction",
    "new_method": "scaffold",
    "Between": "settings",
    "Preset": "settings",
    "Settings": "settings",
    "option": "settings",
    "RunResult": "spec",
    "Traits": "spec",
    "status": "states",
    "run": "sweep",
    "tune": "tuning",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'clbench' has no attribute {name!r}")
    return getattr(import_module(f"clbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
