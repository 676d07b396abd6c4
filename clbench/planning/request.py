"""A request, which is the options of `run`. One declaration serves flags, files and Python."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_cache_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
)

from clbench.core.errors import UsageError
from clbench.core.files import read_toml, require_format
from clbench.core.identity import Chosen, Scenario
from clbench.core.settings import Assignment, Settings, listed, option, validate
from clbench.core.shipped import shipped

CONFIG_FORMAT = 1
FIRST_TUNING_SEED = 100  # past those that `run` reports
FROM_FILE, FROM_FLAG = "config file", "--set"
# A search must wait for its scores, and shows no test accuracy.
NOT_FOR_TRIALS = {"dry_run": False, "detach": False, "keep_model": False, "tensorboard": False}


def _names(value: Any) -> Any:
    is_path = isinstance(value, str) and "," in value and os.path.exists(value)  # noqa: PTH110
    names = [value] if is_path else listed(value)
    if not all(isinstance(name, str | Path | type) for name in names or ()):
        raise ValueError("give names, paths or classes")
    return names


def _reference(value: Any) -> Any:
    if not isinstance(value, str | Path | type | None):
        raise ValueError("give a name, a path or a class")
    return value


def _chosen(value: Any) -> Any:
    try:
        parts = listed(value.strip("[] ") if isinstance(value, str) else value)
        tasks = sorted(set(TypeAdapter(list[NonNegativeInt]).validate_python(parts)))
    except ValidationError:
        tasks = []
    if not tasks:
        raise ValueError("give a task's number from 0, or several with commas")
    return tasks[0] if len(tasks) == 1 else tuple(tasks)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _assigned(value: Any) -> Any:
    """`--set` values as a flat mapping, from `KEY=VALUE` texts or from nested tables."""
    if isinstance(value, Mapping):
        return dict(_flattened(value))
    pairs = [str(text).partition("=") for text in (value if isinstance(value, list) else [value])]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise ValueError("write each one as KEY=VALUE")
    return {key.strip(): text.strip() for key, _, text in pairs}


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


Names = Annotated[tuple[Any, ...], BeforeValidator(_names), Field(min_length=1)]
Seeds = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**32)], ...], Field(min_length=1)]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Table = Annotated[dict[str, Any], BeforeValidator(_assigned)]
ChosenTasks = Annotated[Chosen, BeforeValidator(_chosen)]
Lower = BeforeValidator(_lower)


def cache_folder(given: str | Path | None = None) -> Path:
    chosen = given or os.environ.get("CLBENCH_DATA_DIR") or user_cache_path("clbench")
    return Path(chosen).expanduser().absolute()


class RunOptions(Settings):
    methods: Names = option(shipped("methods"), "Comma-separated names, all, or FILE.py[:Class].")
    dataset: Names = option(
        shipped("dataset"), "Comma-separated names, an image folder, FILE.csv, or FILE.py[:Class]."
    )
    scenario: Annotated[Scenario, Lower] = option(
        "task",
        "What a test image is asked. task: its class, given its task. domain: its class within its"
        " task, which is not given. class: its class among those of all tasks.",
    )
    seeds: int = option(5, "Train seeds 0 to N-1.", ge=1, le=100_000)
    seed_list: Annotated[Seeds | None, BeforeValidator(listed)] = option(
        None, "Train these comma-separated seeds instead."
    )
    protocol: Annotated[Literal["paper", "fast"], Lower] = option(
        "paper", "paper: the published schedules. fast: 10 epochs a task for every method."
    )
    backbone: Annotated[Any, BeforeValidator(_reference)] = option(
        None, "A built-in name, timm/NAME or FILE.py[:Class], in place of the benchmark's own."
    )
    set: Table = option(
        {},
        "KEY=VALUE, repeatable: epochs=5, METHOD.lr=0.1, data.tasks=4, backbone.norm=batch."
        " KEY=A,B,C makes a run for each value.",
    )
    config: Folder | None = option(None, "A TOML file with any of these options.")
    tasks: int | None = option(None, "Stop after the first K tasks.", ge=1)
    chosen_task: ChosenTasks = option(
        0, "The task t_c whose backward transfer counts, from 0, or several, as 0,1."
    )
    device: Annotated[str, Lower] = option(
        "auto", "cpu, cuda, or GPUs to share out, as cuda:0,cuda:1. auto takes CUDA if present."
    )
    precision: Annotated[Literal["fp32", "bf16"], Lower] = option("fp32", "fp32 or bf16.")
    threads: int | None = option(None, "CPU threads for each run, in place of its share.", ge=1)
    keep_model: bool = option(False, "Keep each final model, for clbench.load_model.")
    out: Folder = option("results", "The output folder.")
    data_dir: Folder | None = option(None, "The data cache, in place of CLBENCH_DATA_DIR.")
    fingerprint: Annotated[str | None, Lower] = option(
        None, "The start of an earlier copy's fingerprint, to train on that copy of the data."
    )
    jobs: int | None = option(
        None, "Runs at once, in place of one for each device or, on Slurm, all.", ge=1
    )
    launcher: Annotated[Literal["local", "slurm"], Lower] = option(
        "local", "local: this machine. slurm: a job array."
    )
    slurm: Table = option(
        {},
        "Any sbatch option as KEY=VALUE, repeatable: partition=gpu, time=4:00:00, gpus=1, mem=16G,"
        " account=lab.",
    )
    detach: bool = option(False, "Submit to Slurm and return without waiting.")
    tensorboard: bool = option(False, "Log losses and accuracies for TensorBoard.")
    dry_run: bool = option(False, "List the runs without starting any.")

    _set_in_file: dict[str, Any] = PrivateAttr(default_factory=dict)

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Options from keywords, over those of the file that `config` names."""
        stored = _read_config(Path(given["config"]).expanduser()) if given.get("config") else {}
        if any({"seeds", "seed_list"} <= layer.keys() for layer in (given, stored)):
            raise UsageError("give either seeds or seed_list, not both.")
        from_file = validate(cls, stored, str(given.get("config")))
        replaced = {"set", "seed_list"} if "seeds" in given else {"set"}
        kept = {key: value for key, value in stored.items() if key not in replaced}
        options = validate(cls, kept | given, "clbench")
        options._set_in_file = from_file.set
        if options.scenario != "task" and "methods" not in options.model_fields_set:
            vars(options)["methods"] = _names(shipped("methods_without_task_id"))
        if options.launcher != "slurm" and (given.get("slurm") or given.get("detach")):
            raise UsageError("--slurm and --detach need --launcher slurm.")
        return options.model_copy(update={"slurm": from_file.slurm | options.slurm})

    @property
    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys(self.seed_list or range(self.seeds)))

    @property
    def assignments(self) -> list[Assignment]:
        """Every `set` entry, weakest first: the file's before the rest, bare keys before dotted."""
        return [
            Assignment(key, layer[key], source, by_user=True)
            for layer, source in ((self._set_in_file, FROM_FILE), (self.set, FROM_FLAG))
            for key in sorted(layer, key=lambda key: "." in key)
        ]


class TuneOptions(RunOptions):
    seeds: int = option(1, "Score each trial on N seeds, from 100 up.", ge=1, le=100_000)
    trials: int | None = option(
        None, "Trials for each method, in place of 20 or the size of the grid.", ge=1, le=100_000
    )
    grid: Table = option(
        {}, "KEY=A,B,C, repeatable: values to try, in place of a method's own search space."
    )
    output: Folder | None = option(None, "The file to write, in place of OUT/tuned-DATASET.toml.")

    @property
    def all_seeds(self) -> list[int]:
        seeds = super().all_seeds
        return seeds if self.seed_list else [FIRST_TUNING_SEED + seed for seed in seeds]

    @property
    def axes(self) -> list[Assignment]:
        """Each `grid` entry with its list of values, bare keys before dotted."""
        keys = sorted(self.grid, key=lambda key: "." in key)
        return [Assignment(key, list(listed(self.grid[key]) or ()), "--grid") for key in keys]


def _read_config(path: Path) -> dict[str, Any]:
    table = read_toml(path)
    options = {option_name(key): value for key, value in table.items()}
    if len(options) < len(table):
        twins = [key for key in table if sum(option_name(k) == option_name(key) for k in table) > 1]
        raise UsageError(f"{path} sets one option twice, as {' and '.join(twins)}.")
    found = options.pop("format", CONFIG_FORMAT)
    require_format(path, int(found) if str(found).isdecimal() else found, CONFIG_FORMAT)
    return options


def option_name(key: str) -> str:
    """The option that a config file's key spells."""
    return key.lower().replace("-", "_")
