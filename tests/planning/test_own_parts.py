"""Datasets and backbones from the user's files and classes, and the defaults for photographs."""

from pathlib import Path

import numpy as np
import pytest
import torch

import clbench
from clbench import UsageError
from clbench.data import from_tensors
from helpers import documented_files, planned_jobs

QUICK = {"methods": "finetune", "seeds": 1, "set": {"epochs": 1}}


@pytest.fixture(autouse=True)
def files(cli):
    for name in ("gratings.py", "wide.py"):
        Path(name).write_text(documented_files("extending.md")[name], encoding="utf-8")


def test_files_serve_as_dataset_and_backbone_and_a_kept_model_asks_for_its_own(cli):
    flags = ["--dataset", "gratings.py", "--backbone", "wide.py:Wide", "--set", "backbone.width=9"]
    outcome = cli("run", "--methods", "wsn", "--seeds", 1, "--keep-model", *flags)
    assert outcome.status == 0, outcome.err
    (run,) = clbench.report().results
    assert (run.dataset, run.backbone) == ("gratings", "wide")
    assert run.paths == {"dataset": "./gratings.py:Gratings", "backbone": "./wide.py:Wide"}

    (file,) = Path("results").rglob("model.safetensors")
    with pytest.raises(UsageError, match="Give its file or class as `backbone`"):
        clbench.load_model(file)
    assert clbench.load_model(file, backbone="wide.py").method.network.head(0).shape == (2, 9)


@pytest.mark.parametrize("edited", ["wide.py", "gratings.py"])
def test_runs_from_before_and_after_an_edit_share_no_table(edited):
    options = QUICK | {"dataset": "gratings.py", "backbone": "wide.py"}
    clbench.run(**options)
    Path(edited).write_text(Path(edited).read_text() + "\nEDITED = True\n")
    clbench.run(**options | {"methods": "wsn"})
    assert clbench.report(baseline="wsn").differences.empty


def test_python_takes_the_classes():
    class Flat(clbench.Backbone):
        def build(self, shape):
            return clbench.Trunk(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 5)))

    assert clbench.run(backbone=Flat, **QUICK).results[0].backbone == "flat"
    with pytest.raises(UsageError, match="another process cannot import Flat"):
        clbench.run(backbone=Flat, isolate=True, **QUICK)


def test_a_file_can_make_its_benchmark_from_tensors():
    Path("noise.py").write_text(
        "import numpy as np\nfrom clbench.data import from_tensors\n"
        "x = np.random.RandomState(0).rand(40, 8, 8)\n"
        "noise = from_tensors(x, np.arange(40) % 4, name='noise')\n"
    )
    (run,) = clbench.run(dataset="noise.py", **QUICK).results
    assert (run.dataset, run.tasks) == ("noise", 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "wide.py"}, r"defines no subclass of clbench\.data\.Benchmark"),
        ({"backbone": "wide.py:Wode"}, "unknown class in wide.py"),
        ({"backbone": "wide"}, r"Did you mean wide\.py"),
        ({"backbone": "nowhere.py"}, "there is no file"),
        ({"backbone": 3}, "give a name, a path or a class"),
    ],
)
def test_a_wrong_reference_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        clbench.run(**options)


@pytest.mark.parametrize(
    ("side", "protocol", "expected"),
    [(84, "paper", (1, 3, 64)), (224, "paper", (4, 7, 16)), (128, "fast", (2, 3, 64))],
)
def test_photographs_get_a_stem_and_a_batch_that_suit_them(side, protocol, expected):
    images = np.random.RandomState(0).randint(256, size=(12, side, side), dtype=np.uint8)
    dataset = from_tensors(images, np.arange(12) % 2)
    (job,) = planned_jobs(methods="wsn", dataset=dataset, seeds=1, protocol=protocol)
    keys = "backbone.stem_stride", "backbone.stem_kernel", "batch_size"
    assert tuple(job.settings[key] for key in keys) == expected


@pytest.mark.parametrize(
    ("setting", "key", "values"),
    [
        ("lr=0.1, 1e-3", "lr", [0.1, 0.001]),
        ("wsn.optimizer=adam,sgd", "optimizer", ["adam", "sgd"]),
        ("steps=none,5", "steps", [None, 5]),
        ("data.tasks=2,5", "data.tasks", [2, 5]),
        ("data.task_sizes=6,4", "data.task_sizes", [[6, 4]]),
        ("data.classes=1,7", "data.classes", [["1", "7"]]),
    ],
)
def test_commas_sweep_an_option_unless_it_takes_a_list(setting, key, values):
    jobs = planned_jobs(methods="wsn", seeds=1, set=setting)
    assert [job.settings[key] for job in jobs] == values


def test_a_plugins_list_is_one_value():
    class Listed(clbench.Method):
        class Options(clbench.Training):
            sizes: tuple[int, ...] = (1,)

    (job,) = planned_jobs(methods=[Listed], seeds=1, set="sizes=3,5")
    assert job.settings["sizes"] == [3, 5]


@pytest.mark.parametrize("setting", ["steps=1,000", "lr=0,01", "lr=0.1,high"])
def test_a_comma_within_a_number_is_refused(setting):
    with pytest.raises(UsageError, match=r"unclear|'high' is refused"):
        planned_jobs(methods="wsn", set=setting)
