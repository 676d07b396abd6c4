"""`clbench reproduce`."""

from typing import Annotated, Any

import typer

import clbench
from clbench.cli.flags import with_flags
from clbench.cli.report import Output, deliver, take_output


@with_flags(Output)
@with_flags(without=["methods", "dataset", "chosen_task"])
def reproduce(
    experiment: Annotated[str, typer.Argument(help="table1, table2, table3, figure3 or figure4.")],
    methods: Annotated[
        str | None, typer.Option(help="Keep these of the experiment's methods.")
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="In place of its datasets.")] = None,
    chosen_task: Annotated[int | None, typer.Option(help="In place of its chosen tasks.")] = None,
    no_train: Annotated[
        bool, typer.Option("--no-train", help="Report what is stored, and train nothing.")
    ] = False,
    **options: Any,
) -> None:
    """Run one of the LEAF paper's experiments, and set the results beside the published ones."""
    from clbench.sweep import Listing

    wanted = take_output(options)
    own = {"methods": methods, "dataset": dataset, "chosen_task": chosen_task}
    options |= {name: value for name, value in own.items() if value is not None}
    found = clbench.reproduce(experiment, train=not no_train, isolate=True, **options)
    if isinstance(found, Listing):  # a list of runs must not replace an earlier --output
        print(found.render(), end="")
        return
    deliver(found, wanted)
    if not no_train and any(run.error for run in found.unfinished):
        raise typer.Exit(1)
