"""`clbench run`."""

from typing import Any

import typer

import clbench
from clbench.cli.flags import with_flags


@with_flags()
def run(**options: Any) -> None:
    """Train methods × datasets × seeds. Repeating the command finishes what is missing."""
    report = clbench.run(isolate=True, **options)
    print(report.render())
    if any(run.error for run in report.unfinished):
        raise typer.Exit(1)
