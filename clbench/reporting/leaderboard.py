"""The output folder's `leaderboard.csv`, which each run rebuilds."""

import csv
import re
from pathlib import Path

from clbench.core.errors import log
from clbench.core.files import move_aside, write_text
from clbench.reporting.report import Report
from clbench.storage.locks import WHOLE_FOLDER, lock
from clbench.storage.runs import read_folder


def write_leaderboard(out: Path, chosen_task: int) -> None:
    path = out / "leaderboard.csv"
    try:
        with lock(out, WHOLE_FOLDER):
            results, _ = read_folder(out)
            if not results:
                return
            text = Report(results, chosen_task=chosen_task).render("csv")
            if path.exists() and not _is_ours(path, columns=text.partition("\n")[0].split(",")):
                kept = move_aside(path, path.stem, path.suffix)
                log.warning("%s is not as clbench writes it, so it is kept as %s.", path, kept.name)
            write_text(path, text)
    except OSError as error:  # it can be rebuilt, and the tables matter more
        log.warning("The leaderboard was not updated: %s", error)


def _is_ours(path: Path, columns: list[str]) -> bool:
    """Whether the file has no column and no line but those that a run writes."""
    try:
        header, *lines = csv.reader(path.read_text(encoding="utf-8").splitlines() or ["group"])
    except (csv.Error, UnicodeError):
        return False
    groups = [line[-1] if len(line) == len(header) else "" for line in lines]
    return {*header} <= {*columns} and all(re.fullmatch("[0-9a-f]{16}", group) for group in groups)
