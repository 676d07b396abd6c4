"""`clbench status`."""

from pathlib import Path
from typing import Annotated

import typer

import clbench


def status(
    folder: Annotated[Path, typer.Argument(help="An output folder.")] = Path("results"),
) -> None:
    """List each run as done, running, queued, failed or missing."""
    print(clbench.status(folder).render(), end="")
