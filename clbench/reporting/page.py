"""One HTML file that needs nothing else."""

import shlex
from base64 import b64encode
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from clbench.phrases import assignment, counted
from clbench.reporting.boards import Board, Row
from clbench.reporting.measures import MEASURES
from clbench.reporting.sheets import BOLD_MEANS, Sheet

if TYPE_CHECKING:
    from clbench.reporting.figures import Plot


def page(
    title: str,
    boards: Sequence[Board],
    sheets: Sequence[Sheet],
    plots: Sequence[tuple[str, Sequence["Plot"]]],
) -> str:
    environment = Environment(
        loader=PackageLoader("clbench.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"command": command, "svg": _svg}
    runs = sum(len(row.runs) for board in boards for row in board.rows)
    return environment.get_template("page.html").render(
        title=title,
        runs=counted(runs, "run"),
        boards=boards,
        sheets=sheets,
        plots=plots,
        meanings={measure.title: measure.meaning for measure in MEASURES.values()},
        bold_means=BOLD_MEANS,
        assignment=assignment,
    )


def _svg(plot: "Plot") -> str:
    return "data:image/svg+xml;base64," + b64encode(plot.encoded("svg")).decode()


def command(row: Row) -> str:
    """The shell command that repeats a row. It sets every option, so no preset can change it."""
    run = row.first
    flags = {
        "methods": run.method,
        "dataset": run.dataset,
        "protocol": run.protocol,
        "backbone": run.backbone,
        "seed-list": ",".join(str(each.seed) for each in row.runs),
        "tasks": run.tasks,
        "chosen-task": row.chosen_task,
        "device": run.device,
        "precision": run.precision,
        "threads": run.threads,
    }
    words = [
        word for flag, value in (flags | run.paths).items() for word in (f"--{flag}", str(value))
    ]
    settings = [word for item in run.settings.items() for word in ("--set", assignment(*item))]
    return shlex.join(["clbench", "run", *words, *settings])
