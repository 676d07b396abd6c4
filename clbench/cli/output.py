"""Where a report goes and in what form: the flags that `report` and `reproduce` share."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

import clbench
from clbench.core.errors import UsageError, log
from clbench.core.files import write_text
from clbench.core.settings import Settings, option, validate
from clbench.planning.request import Folder, Lower

_BY_SUFFIX = {".csv": "csv", ".md": "markdown", ".tex": "latex", ".html": "html", ".htm": "html"}


def _new_names(texts: list[str]) -> dict[str, str]:
    """A row's label has equals signs of its own, within its parentheses."""
    pairs = [re.fullmatch(r"([^=(]+(?:\(.*?\))?)\s*=(.+)", text) for text in texts]
    if None in pairs:
        raise ValueError("write each one as OLD=NEW")
    return {pair[1].strip(): pair[2].strip() for pair in pairs if pair}


class Output(Settings):
    format: Annotated[
        Literal["table", "csv", "runs-csv", "markdown", "latex", "html"] | None, Lower
    ] = option(
        None,
        "table, csv, runs-csv, markdown, latex or html. Default: by --output's suffix, or table.",
    )
    output: Folder | None = option(None, "Write to this file, in place of standard output.")
    metrics: str | None = option(None, "The columns, such as acc,bwt_tc,forgetting, or all.")
    columns: Annotated[Literal["metrics", "datasets"] | None, Lower] = option(
        None, "What a table's columns are: metrics or datasets. Default: datasets in LaTeX."
    )
    label: str | None = option(None, "The LaTeX label, such as tab:main.", pattern=r"^[\w:./-]+$")
    rename: Annotated[dict[str, str], BeforeValidator(_new_names)] = option(
        {}, "OLD=NEW, repeatable: your name for a method, a row or a dataset."
    )
    figures: Folder | None = option(None, "Also save each figure in this folder.")
    figure_format: Annotated[Literal["pdf", "png", "svg"], Lower] = option(
        "pdf", "pdf, png or svg."
    )
    no_figures: bool = option(False, "Leave the figures out of the HTML page.")


def take_output(options: dict[str, Any]) -> Output:
    """Remove the output flags from `options`, and refuse bad ones before any work is done."""
    from clbench.reporting.metrics import select

    given = {key: options.pop(key) for key in Output.model_fields if key in options}
    wanted = validate(Output, given, "clbench")
    select(wanted.metrics or ())
    if wanted.output and wanted.output.is_dir():
        raise UsageError(f"--output takes a file, and {wanted.output} is a folder.")
    for folder in filter(None, [wanted.output and wanted.output.parent, wanted.figures]):
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not nearest.is_dir():
            raise UsageError(f"cannot write in {folder}: {nearest} is not a folder.")
    return wanted


def deliver(found: "clbench.Report", wanted: Output) -> None:
    path = wanted.output
    format = wanted.format or _BY_SUFFIX.get(path.suffix.lower() if path else "", "table")
    found, metrics = found.renamed(wanted.rename), wanted.metrics or ()
    layout: dict[str, Any] = {"columns": wanted.columns, "label": wanted.label}
    text = found.render(format, metrics=metrics, figures=not wanted.no_figures, **layout)
    if path is None:
        print(text, end="")
    else:
        try:
            if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
                path.write_text(text, encoding="utf-8", newline="")
            else:
                write_text(path, text)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}.") from None
        log.info("Wrote %s.", path)
    if wanted.figures:
        for figure in found.save_figures(wanted.figures, wanted.figure_format, metrics=metrics):
            log.info("Wrote %s.", figure)
