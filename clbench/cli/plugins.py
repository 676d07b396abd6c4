"""`clbench new-method` and `check`."""

import shlex
from itertools import groupby
from textwrap import indent
from typing import Annotated, Any

import typer

import clbench
from clbench.cli.flags import with_flags


def new_method(name: Annotated[str, typer.Argument(help="The method's name.")]) -> None:
    """Write NAME.py, a working method to start from."""
    path = shlex.quote(str(clbench.new_method(name)))
    print(f"Wrote {path}. Next:")
    print(f"  clbench run --methods finetune,{path} --seeds 1")
    print(f"  clbench check {path}")


@with_flags(only=["set", "device"])
def check(
    method: Annotated[str, typer.Argument(help="Comma-separated names, all, or FILE.py[:Class].")],
    **options: Any,
) -> None:
    """Test that a method keeps the contract, and say what to change if it does not."""
    findings = clbench.check(method, **options)
    for name, own in groupby(findings, key=lambda finding: finding.method):
        print(name)
        for _, number, claim, outcome, detail in own:
            print(f"  {outcome.upper() if outcome == 'failed' else outcome:7}  {number}. {claim}")
            if detail:
                print(indent(detail, " " * 14))
    if any(finding.outcome == "failed" for finding in findings):
        raise typer.Exit(1)
