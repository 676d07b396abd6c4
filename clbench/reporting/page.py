"""One HTML file that needs nothing else."""

import shlex
from base64 import b64encode
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from clbench.core.text import assignment, counted
from clbench.reporting.grids import BOLD_MEANS, Grid
from clbench.reporting.metrics import METRICS
from clbench.reporting.tables import Row, Table

if TYPE_CHECKING:
    from clbench.reporting.figures import Plot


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
    runs = sum(len(row.runs) for table in tables for row in table.rows)
    return environment.get_template("page.html").render(
        title=title,
        runs=counted(runs, "run"),
        tables=tables,
        grids=grids,
        plots=plots,
        meanings={metric.title: metric.meaning for metric in METRICS.values()},
        bold_means=BOLD_MEANS,
        assignment=assignment,
    )


def _svg(plot: "Plot") -> str:
    return "data:image/svg+xml;base64," + b64encode(plot.encoded("svg")).decode()


def command(row: Row) -> str:
    """The shell command that repeats a row. It sets every option, so no preset can change it."""
    run = row.first
    seeds = ",".join(str(each.seed) for each in row.runs)
    given = {"seed_list": seeds, "chosen_task": row.chosen_task, "threads": run.threads}
    options = run.options | given | run.paths
    words = [word for k, v in options.items() for word in (f"--{k.replace('_', '-')}", str(v))]
    settings = [word for item in run.settings.items() for word in ("--set", assignment(*item))]
    return shlex.join(["clbench", "run", *words, *settings])
