"""The states of runs as a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from clbench.core.identity import Chosen, RunSpec, variants_by_group
from clbench.core.text import counted, printable
from clbench.reporting.report import Report
from clbench.storage.runs import TRIALS, Unfinished
from clbench.storage.states import STATES, RunState, State


@dataclass(frozen=True, repr=False)
class Status:
    runs: list[RunState]
    among: Sequence[RunSpec] = ()  # other runs, from which the variants must tell these apart

    @property
    def counts(self) -> dict[State, int]:
        counts = Counter(run.state for run in self.runs)
        return {state: counts[state] for state in STATES if counts[state]}

    def render(self) -> str:
        """A line for each run, with those that need attention last, above the totals."""
        variant = variants_by_group([*(run.spec for run in self.runs), *self.among])
        rows = [
            {
                "State": state,
                "Method": f"{spec.method} (trial)" if _is_trial(folder) else spec.method,
                "Dataset": spec.benchmark,
                "Protocol": spec.protocol,
                "Seed": str(spec.seed),
                "Variant": variant[spec.group],
                "Date": f"{date.astimezone():%Y-%m-%d %H:%M}" if date else "",
                "Folder": _from_here(folder) if folder.exists() else "",
                "Detail": f"{detail} Log: {log_file}"
                if log_file and str(log_file) not in detail
                else detail,
            }
            for state, spec, folder, detail, log_file, _, date in sorted(self.runs, key=_order)
        ]
        shown = [key for key in rows[0] if any(row[key] for row in rows)] if rows else []
        body = [[printable(row[key]) for key in shown] for row in rows]
        totals = ", ".join(f"{count} {state}" for state, count in self.counts.items())
        table = tabulate(body, shown, disable_numparse=True)
        return f"{table}\n\n{counted(len(rows), 'run')}: {totals}.\n"

    __repr__ = render


class Listing(Report):
    """What a dry or detached run returns: a report that shows each run's state."""

    def __init__(self, runs: Sequence[RunState], chosen_task: Chosen) -> None:
        unfinished = [Unfinished(spec=run.spec) for run in runs if not run.result]
        super().__init__([r.result for r in runs if r.result], unfinished, chosen_task=chosen_task)
        self.status = Status([*runs])

    def render(self, format: str = "table", **choices: Any) -> str:
        return self.status.render() if format == "table" else super().render(format, **choices)


def _from_here(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _is_trial(folder: Path) -> bool:
    return any(parent.name == TRIALS for parent in folder.parents[4:5])


def _order(run: RunState) -> tuple[object, ...]:
    return STATES.index(run.state), run.folder.parent, run.spec.seed
