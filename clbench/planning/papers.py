"""Papers as data files: a flat list of published cells, each with the options of its runs."""

from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from clbench.core.errors import blaming
from clbench.core.files import read_toml, require_format
from clbench.core.identity import CONDITIONS
from clbench.core.names import match, spelling
from clbench.core.settings import Settings, validate
from clbench.planning import registry
from clbench.planning.request import RunOptions

PAPER_FORMAT = 1
_RUN_OPTIONS = {*CONDITIONS, "set", "seeds"}


class _Layer(Settings):
    """A part of the file. Its other keys are options of `run`, for the cells that it covers."""

    model_config = ConfigDict(extra="allow")
    note: str = ""

    @model_validator(mode="after")
    def _takes_only_options(self) -> Self:
        if others := sorted(self.options.keys() - _RUN_OPTIONS):
            raise ValueError(f"{others[0]} is none of {', '.join(sorted(_RUN_OPTIONS))}")
        return self

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


class Experiment(_Layer):
    title: str
    hardware: str = ""  # that of an experiment on costs


class Cell(_Layer):
    experiment: str
    method: str | list[str]  # several, for runs with no figure or for the largest of their costs
    metric: str
    mean: float | None = None  # None where the paper has a run but gives no figure
    std: float | None = None

    @property
    def methods(self) -> list[str]:
        return [self.method] if isinstance(self.method, str) else self.method


class Paper(_Layer):
    format: int = PAPER_FORMAT
    title: str
    citation: str
    experiments: dict[str, Experiment]
    datasets: dict[str, _Layer] = Field({})
    cells: list[Cell] = Field(min_length=1)

    @model_validator(mode="after")
    def _cells_are_whole(self) -> Self:
        for number, cell in enumerate(self.cells, 1):
            if cell.experiment not in self.experiments:
                raise ValueError(f"cell {number} is of {cell.experiment!r}, which is not declared")
            if not self.dataset_of(cell):
                raise ValueError(f"cell {number} names no dataset")
        return self

    def dataset_of(self, cell: Cell) -> str:
        layers = self.options | self.experiments[cell.experiment].options | cell.options
        return str(layers.get("dataset", ""))

    def options_of(self, cell: Cell, dataset: str) -> RunOptions:
        """The cell's options win over its dataset's, its experiment's and the paper's."""
        layers = [self, self.experiments[cell.experiment], self.datasets.get(dataset), cell]
        merged = RunOptions()
        for layer in filter(None, layers):
            own = validate(RunOptions, layer.options, self.title)
            given = {key: getattr(own, key) for key in own.model_fields_set}
            merged = merged.model_copy(update=given | {"set": merged.set | own.set})
        return merged


def installed() -> dict[str, tuple[str, Traversable]]:
    """Each paper's origin and file, by name. The built-in ones come first, and keep their names."""
    found: dict[str, tuple[str, Traversable]] = {}
    points = registry.points_of("clbench.papers")
    for point in sorted(points, key=lambda point: registry.origin(point) != registry.BUILT_IN):
        with blaming(f"the papers from {registry.origin(point)} are broken"):
            folder = files(point.module)
        for file in sorted(folder.iterdir(), key=lambda file: file.name):
            if file.name.endswith(".toml"):
                found.setdefault(file.name.removesuffix(".toml"), (registry.origin(point), file))
    return found


def read(file: Traversable) -> Paper:
    content = read_toml(file)
    require_format(file, content.get("format", PAPER_FORMAT), PAPER_FORMAT)
    return validate(Paper, content, str(file))


def find(name: str | Path) -> tuple[Paper, list[Cell]]:
    """The cells of EXPERIMENT, PAPER, PAPER/EXPERIMENT or FILE.toml."""
    if str(name).lower().endswith(".toml"):
        paper = read(Path(name).expanduser())
        return paper, paper.cells
    known = {paper: file for paper, (_, file) in installed().items()}
    first, _, experiment = str(name).partition("/")
    if not experiment and spelling(first) not in map(spelling, known):
        owners: dict[str, str] = {}
        for owner, file in known.items():
            owners = dict.fromkeys(read(file).experiments, owner) | owners
            if spelling(first) in map(spelling, owners):
                break
        experiment = match("experiment", first, [*owners, *known])
        first = owners[experiment]
    paper = read(known[match("paper", first, known)])
    if not experiment:
        return paper, paper.cells
    wanted = match("experiment", experiment, paper.experiments)
    return paper, [cell for cell in paper.cells if cell.experiment == wanted]
