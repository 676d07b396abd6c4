"""`clbench tune`."""

from typing import Any

import typer

import clbench
from clbench.cli.flags import with_flags
from clbench.options import NOT_FOR_TRIALS, TuneOptions


@with_flags(TuneOptions, without=NOT_FOR_TRIALS)
def tune(**options: Any) -> None:
    """Choose settings on validation data, with the same number of trials for every method."""
    tuning = clbench.tune(isolate=True, **options)
    print(tuning.render(), end="")
    if any(trial.error for trial in tuning.trials):
        raise typer.Exit(1)
