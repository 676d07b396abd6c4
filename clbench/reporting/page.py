"""One HTML file that needs nothing else."""

import shlex
from base64 import b64encode
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from clbench.core.identity import spelled
from clbench.core.text import assignment, counted
from clbench.reporting.grids import Grid
from clbench.reporting.metrics import METRICS
from clbench.reporting.tables import Row, Table
from clbench.storage.runs import SOURCES

if TYPE_CHECKING:
    from clbench.reporting.figures.canvas import Plot


def page(
    title: str,
    tables: Sequence[Table],
    grids: Sequence[Grid],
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
    return environment.get_template("page.html").render(
        title=title,
        runs=counted(sum(table.runs for table in tables), "run"),
        tables=tables,
        grids=grids,
        plots=plots,
        meanings={metric.title: metric.meaning for metric in METRICS.values()},
        sources=SOURCES,
        assignment=assignment,
    )


def _svg(plot: "Plot") -> str:
    from clbench.reporting.figures.canvas import encoded

    return "data:image/svg+xml;base64," + b64encode(encoded(plot.figure, "svg")).decode()


def command(row: Row) -> str:
    """The shell command that repeats a row. It sets every option, so no preset can change it."""
    run = row.first
    seeds = ",".join(str(each.seed) for each in row.runs)
    chosen = spelled(row.chosen_task if run.chosen_task is None else run.chosen_task)
    given = {"seed_list": seeds, "chosen_task": chosen, "threads": run.threads}
    options = run.options | given | run.paths
    words = [word for k, v in options.items() for word in (f"--{k.replace('_', '-')}", str(v))]
    settings = [word for item in run.settings.items() for word in ("--set", assignment(*item))]
    return shlex.join(["clbench", "run", *words, *settings])
