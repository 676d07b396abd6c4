"""The output folder's `leaderboard.csv`, which each run rebuilds."""

import csv
import re
from pathlib import Path

from clbench.core.errors import log
from clbench.core.files import move_aside, write_text
from clbench.core.identity import Chosen
from clbench.reporting.records import LEADERBOARD_COLUMNS
from clbench.reporting.report import Report
from clbench.storage.locks import WHOLE_FOLDER, lock
from clbench.storage.runs import read_folder


def write_leaderboard(out: Path, chosen_task: Chosen) -> None:
    path = out / "leaderboard.csv"
    try:
        with lock(out, WHOLE_FOLDER):
            results, _ = read_folder(out)
            if not results:
                return
            if path.exists() and not _is_ours(path):
                kept = move_aside(path, path.stem, path.suffix)
                log.warning("%s is not as clbench writes it, so it is kept as %s.", path, kept.name)
            write_text(path, Report(results, chosen_task=chosen_task).render("csv"))
    except OSError as error:  # it can be rebuilt, and the tables matter more
        log.warning("The leaderboard was not updated: %s", error)


def update_after_removal(out: Path) -> None:
    """The rows that remain are scored on the chosen task that they were scored on before."""
    path, (results, _) = out / "leaderboard.csv", read_folder(out)
    tasks = [0]
    if path.exists() and _is_ours(path):
        free = {run.group for run in results if run.chosen_task is None}
        for line in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
            if line["group"] in free:
                tasks = [*map(int, re.findall("[0-9]+", line.get("chosen_task", "")))] or tasks
        if not results:
            path.unlink()
    write_leaderboard(out, tuple(tasks) if tasks[1:] else tasks[0])


def _is_ours(path: Path) -> bool:
    """Whether the file has no column and no line but those that a run writes."""
    try:
        header, *lines = csv.reader(path.read_text(encoding="utf-8").splitlines() or ["group"])
    except (csv.Error, UnicodeError):
        return False
    groups = [line[-1] if len(line) == len(header) else "" for line in lines]
    has_our_lines = all(re.fullmatch("[0-9a-f]{16}", group) for group in groups)
    return has_our_lines and {*header} <= LEADERBOARD_COLUMNS
