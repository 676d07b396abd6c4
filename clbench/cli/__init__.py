"""The command line: parsing and printing only. Importing it does not import torch."""

import atexit
import gc
import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from clbench.cli import commands
from clbench.cli.signals import exit_on_signals
from clbench.core.errors import UsageError, log

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(commands.run)
app.command()(commands.report)
app.command()(commands.reproduce)
app.command("list")(commands.list_registered)
app.command()(commands.show)
app.command()(commands.prepare)
app.command()(commands.status)
app.command()(commands.remove)
app.command()(commands.tune)
app.command()(commands.new_method)
app.command()(commands.check)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"clbench {version('clbench')}")
        raise typer.Exit


@app.callback()
def _root(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Compare continual-learning methods on the same data, network and seeds."""


class _ToStderr(logging.Handler):
    """Looks the stream up for each message, since the live display swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def main() -> None:
    # Collections among torch's objects would add a second to the imports, and one to the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.INFO)
    exit_on_signals()
    try:
        app(prog_name="clbench")
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
