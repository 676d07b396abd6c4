"""`clbench list`, `show` and `prepare`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer
from tabulate import tabulate

import clbench
from clbench.cli.flags import with_flags


def list_registered(
    kind: Annotated[str | None, typer.Argument(help="methods, datasets or backbones.")] = None,
) -> None:
    """List what is registered, plugins included."""
    tables = []
    for heading, listings in groupby(clbench.available(kind), key=lambda listing: listing.kind):
        rows = [
            (name, summary if origin == "clbench" else f"{summary} [{origin}]")
            for _, name, origin, summary in listings
        ]
        tables.append(tabulate(rows, [heading, ""], disable_numparse=True))
    print(*tables, sep="\n\n")


@with_flags(only=["dataset", "protocol", "backbone", "set", "config", "data_dir"])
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
    dataset: Annotated[str, typer.Argument(help="A name, or the path of an image folder.")],
    paths: Annotated[
        list[Path] | None,
        typer.Option("--from", help="An archive, file or folder to import. Repeatable."),
    ] = None,
    **options: Any,
) -> None:
    """Download or import a dataset, verify it and cache it."""
    if fingerprint := clbench.prepare(dataset, paths or (), **options):
        print(f"{dataset} is ready. Its fingerprint is {fingerprint}.")
