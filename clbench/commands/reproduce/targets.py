"""What each cell is compared with, and why it may not be comparable."""

from collections.abc import Iterator, Sequence
from typing import Any

from clbench.commands.reproduce.cells import Wanted, is_users
from clbench.core.identity import CONDITIONS, differing, grouped
from clbench.core.names import spelling
from clbench.core.text import assignment, assignments
from clbench.planning.jobs import Job
from clbench.planning.setups import Setup
from clbench.reporting.metrics import select
from clbench.reporting.significance import Summary
from clbench.reporting.targets import NOTHING, Target


def targets_of(
    pairs: Sequence[tuple[Wanted, Setup]], jobs: dict[Setup, list[Job]]
) -> Iterator[Target]:
    """What to compare. Cells that the user's options make the same run count once."""

    def place(pair: tuple[Wanted, Setup]) -> tuple[str, ...]:
        (cell, *_), setup = pair
        dataset, scenario = setup.testbed.dataset.name, setup.request.scenario
        return cell.experiment, dataset, scenario, cell.metric, setup.method.name

    # A user's own row names what was changed for it alone.
    papers_own = [_changed(setup).items() for each, setup in pairs if not each.added]
    shared = [
        item for items in papers_own[:1] for item in items if all(item in i for i in papers_own)
    ]
    for alike in grouped(pairs, place).values():
        published = [e.settings | {"chosen_task": e.published.chosen_task} for e, _ in alike]
        varied = [*differing(published)[0]]
        swept = differing([_changed(setup) for _, setup in alike])[0]
        targets = []
        for each, setup in alike:
            own = [k for k, v in _changed(setup).items() if each.added and (k, v) not in shared]
            shown = [*dict.fromkeys([*varied, *swept, *own])]
            targets.append(_target(each, setup, jobs[setup], varied, shown))
        for same in grouped(targets, lambda t: (t.specs[0].group, t.chosen_task)).values():
            yield min(same, key=lambda target: len(target.departures))


def _target(
    wanted: Wanted, setup: Setup, jobs: list[Job], varied: Sequence[str], shown: Sequence[str]
) -> Target:
    """`varied` are the options in which the paper's cells differ, and `shown` label the row."""
    cell, published, testbed = wanted.cell, wanted.published, setup.testbed
    ours = jobs[0].spec.options | setup.values() | {"chosen_task": setup.request.chosen_task}
    usual = {"backbone": testbed.benchmark.backbone, "tasks": testbed.benchmark.task_count}
    theirs = {key: getattr(published, key) for key in sorted(CONDITIONS - {"dataset"})}
    theirs = {key: usual[key] if value is None else value for key, value in theirs.items()}
    departures = [
        f"{assignment(key, ours[key])} in place of {value}"
        for key, value in theirs.items()
        if spelling(str(ours[key])) != spelling(str(value))
    ]
    settings = published.set | wanted.settings
    changed = [
        assignment(key, ours[key])
        for key in setup.sources
        if is_users(setup, key)
        and (
            _differs(key, ours[key], settings[key]) if key in settings else key in setup.departures
        )
    ]
    departures += changed
    if wanted.added:
        departures = []  # it has no figure to depart from
    elif not wanted.has_figures:
        departures = [f"it has no figures for {testbed.dataset.name}", *changed]
    stated = (theirs | settings).items()
    is_own = (
        wanted.has_figures
        and not wanted.added
        and not any(_differs(key, ours[key], value) for key, value in stated if key in varied)
    )
    return Target(
        experiment=cell.experiment,
        method=setup.method.name if wanted.added else wanted.method,
        variant=assignments({key: ours[key] for key in shown}),
        metric=select([cell.metric])[0],
        chosen_task=setup.request.chosen_task,
        specs=[job.spec for job in jobs],
        published=Summary(cell.mean, cell.std) if is_own else NOTHING,
        rivals=0 if wanted.added else len(cell.methods),
        departures=departures,
        note="" if wanted.added else cell.note,
    )


def _differs(key: str, ours: object, written: object) -> bool:
    """A paper's file can write a value as `--set` would, such as "none"."""
    return ours != written and assignment(key, ours).lower() != assignment(key, written).lower()


def _changed(setup: Setup) -> dict[str, Any]:
    values = setup.values()
    return {key: values[key] for key in setup.departures if is_users(setup, key)}
