"""Each command's arguments, and the printing of what its function returns."""

import shlex
import sys
from itertools import groupby
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer
from tabulate import tabulate

import clbench
from clbench.cli.flags import with_flags
from clbench.cli.output import Output, deliver, take_output
from clbench.core.errors import log
from clbench.core.text import counted
from clbench.launchers import processes
from clbench.planning.request import NOT_FOR_TRIALS, TuneOptions


def _get_ready(options: dict[str, Any]) -> None:
    """Say that something is happening, and let the workers import torch while this process does."""
    if not (options.get("dry_run") or options.get("launcher")):
        log.info("Loading PyTorch and planning the runs.")
        processes.started_context()


@with_flags()
def run(**options: Any) -> None:
    """Train methods × datasets × seeds. Repeating the command finishes what is missing."""
    _get_ready(options)
    report = clbench.run(isolate=True, **options)
    print(report.render())
    if any(run.error for run in report.unfinished):
        raise typer.Exit(1)


@with_flags(Output)
def report(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(help="Output folders. Default: results.", metavar="DIR"),
    ] = None,
    methods: Annotated[str, typer.Option(help="Keep these methods, or rows by label.")] = "all",
    dataset: Annotated[str, typer.Option(help="Keep these comma-separated datasets.")] = "all",
    chosen_task: Annotated[
        str | None, typer.Option(help="Score every row on this chosen task, or on several.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Test each row's difference from this method or row.")
    ] = None,
    **options: Any,
) -> None:
    """Make tables, statistics and figures from stored runs."""
    wanted = take_output(options)
    found = clbench.report(
        *folders or (), methods=methods, dataset=dataset, chosen_task=chosen_task, baseline=baseline
    )
    deliver(found, wanted)


@with_flags(Output)
@with_flags(without=["methods", "dataset", "chosen_task"])
def reproduce(
    experiment: Annotated[str, typer.Argument(help="One of `clbench list papers`, or FILE.toml.")],
    methods: Annotated[
        str | None, typer.Option(help="Keep these of its methods. Any other gets a row too.")
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="In place of its datasets.")] = None,
    chosen_task: Annotated[str | None, typer.Option(help="In place of its chosen tasks.")] = None,
    no_train: Annotated[
        bool, typer.Option("--no-train", help="Report what is stored, and train nothing.")
    ] = False,
    **options: Any,
) -> None:
    """Run a paper's experiment, and set the results beside the published ones."""
    wanted = take_output(options)
    own = {"methods": methods, "dataset": dataset, "chosen_task": chosen_task}
    options |= {name: value for name, value in own.items() if value is not None}
    if not no_train:
        _get_ready(options)
    found = clbench.reproduce(experiment, train=not no_train, isolate=True, **options)
    if hasattr(found, "status"):  # a list of runs must not replace an earlier --output
        print(found.render(), end="")
        return
    deliver(found, wanted)
    if not no_train and any(run.error for run in found.unfinished):
        raise typer.Exit(1)


def list_registered(
    kind: Annotated[
        str | None, typer.Argument(help="methods, datasets, backbones or papers.")
    ] = None,
) -> None:
    """List what is registered, plugins included."""
    tables = []
    for heading, listings in groupby(clbench.available(kind), key=lambda listing: listing.kind):
        rows = [
            (
                name,
                ", ".join(scenarios),
                summary if origin == "clbench" else f"{summary} [{origin}]",
            )
            for _, name, origin, summary, scenarios in listings
        ]
        fits = "scenarios" if any(row[1] for row in rows) else ""
        tables.append(tabulate(rows, [heading, fits, ""], disable_numparse=True))
    print(*tables, sep="\n\n")


@with_flags(only=["dataset", "scenario", "protocol", "backbone", "set", "config", "data_dir"])
def show(
    method: Annotated[str, typer.Argument(help="A name, or FILE.py[:Class].")], **options: Any
) -> None:
    """Show every setting of a method, what it means and where its value came from."""
    title, citation, settings = clbench.show(method, **options)
    rows = [(key, str(value), source, meaning) for key, value, source, meaning in settings]
    table = tabulate(rows, ["option", "value", "source", "meaning"], disable_numparse=True)
    print(f"{title}\n{citation}".rstrip(), table, sep="\n\n")


@with_flags(only=["data_dir"])
def prepare(
    dataset: Annotated[str, typer.Argument(help="A name, an image folder, FILE.csv or FILE.py.")],
    paths: Annotated[
        list[Path] | None,
        typer.Option("--from", help="An archive, file or folder to import. Repeatable."),
    ] = None,
    **options: Any,
) -> None:
    """Download or import a dataset, verify it and cache it."""
    if fingerprint := clbench.prepare(dataset, paths or (), **options):
        print(f"{dataset} is ready. Its fingerprint is {fingerprint}.")


def status(
    folder: Annotated[Path, typer.Argument(help="An output folder.")] = Path("results"),
) -> None:
    """List each run as done, running, queued, failed or missing."""
    print(clbench.status(folder).render(), end="")


def remove(
    folder: Annotated[Path, typer.Argument(help="An output folder.")] = Path("results"),
    methods: Annotated[str | None, typer.Option(help="Only these methods, or labels.")] = None,
    dataset: Annotated[str | None, typer.Option(help="Only these datasets.")] = None,
    fingerprint: Annotated[str | None, typer.Option(help="Only this copy of the data.")] = None,
    seed_list: Annotated[str | None, typer.Option(help="Only these seeds.")] = None,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Only runs that the same command has redone.")
    ] = False,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Only runs that failed or stopped.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """List runs, then delete them and update the leaderboard."""
    agreed = None

    def confirm(listing: Any) -> bool:
        nonlocal agreed
        print(listing.render())
        agreed = yes or (sys.stdin.isatty() and typer.confirm("Delete them?"))
        return agreed

    runs = clbench.remove(
        folder,
        methods=methods,
        dataset=dataset,
        seed_list=seed_list,
        fingerprint=fingerprint,
        superseded=superseded,
        unfinished=unfinished,
        confirm=confirm,
    ).runs
    if agreed is None:
        print("There is no such run to remove.")
    elif agreed:
        print(f"Removed {counted(len(runs), 'run')}.")
    else:
        print("Nothing was removed. To remove them, add --yes.")


@with_flags(TuneOptions, without=NOT_FOR_TRIALS)
def tune(**options: Any) -> None:
    """Choose settings on validation data, with the same number of trials for every method."""
    _get_ready(options)
    tuning = clbench.tune(isolate=True, **options)
    print(tuning.render(), end="")
    if any(trial.error for trial in tuning.trials):
        raise typer.Exit(1)


def new_method(
    name: Annotated[str, typer.Argument(help="The method's name.")],
    base: Annotated[
        str | None, typer.Option("--from", help="A method to build on, such as leaf.")
    ] = None,
) -> None:
    """Write NAME.py, a working method to start from."""
    path = shlex.quote(str(clbench.new_method(name, base)))
    print(f"Wrote {path}. Next:")
    print(f"  clbench run --methods {path} --seeds 1")
    print(f"  clbench check {path}")


@with_flags(only=["set", "device", "chosen_task"])
def check(
    method: Annotated[str, typer.Argument(help="Comma-separated names, all, or FILE.py[:Class].")],
    scenario: Annotated[str | None, typer.Option(help="In place of all that it declares.")] = None,
    **options: Any,
) -> None:
    """Test that a method keeps the contract, and say what to change if it does not."""
    findings = clbench.check(method, scenario=scenario, **options)
    for name, own in groupby(findings, key=lambda finding: finding.method):
        print(name)
        for _, number, statement, outcome, detail in own:
            print(
                f"  {outcome.upper() if outcome == 'failed' else outcome:7}  {number}. {statement}"
            )
            if detail:
                print(indent(detail, " " * 14))
    if any(finding.outcome == "failed" for finding in findings):
        raise typer.Exit(1)
