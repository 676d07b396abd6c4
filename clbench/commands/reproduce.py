"""`clbench reproduce`: run a paper's cells, and set the results beside the published figures."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clbench.api.method import Method
from clbench.commands.run import complete
from clbench.core.errors import UsageError, log
from clbench.core.identity import CONDITIONS, SHARED_SETTINGS, chosen_tasks, differing, grouped
from clbench.core.names import spelling
from clbench.core.text import assignment, assignments
from clbench.launchers.launch import require_launchable
from clbench.launchers.trackers import Callback
from clbench.planning import papers, registry
from clbench.planning.jobs import Job, in_order, plan
from clbench.planning.papers import Cell, Paper
from clbench.planning.registry import Found, Reference
from clbench.planning.request import FROM_FILE, FROM_FLAG, RunOptions
from clbench.planning.setups import Setup, section, setups
from clbench.reporting.comparison import Reproduction
from clbench.reporting.metrics import select
from clbench.reporting.significance import Summary
from clbench.reporting.status import Listing
from clbench.reporting.targets import NOTHING, Target
from clbench.storage.runs import read_folder


class _Wanted(NamedTuple):
    """One method of one cell, on the paper's dataset or the user's."""

    cell: Cell
    method: str
    dataset: Any
    published: RunOptions  # as the paper ran it
    has_figures: bool
    added: Found[Method] | None = None  # the user's method, in the place of the cell's `method`

    @property
    def settings(self) -> dict[str, Any]:
        settings = section(self.published.set) | section(self.published.set, self.method)
        known = self.added.cls.Options.model_fields if self.added else settings
        return {key: value for key, value in settings.items() if key in known}

    @property
    def reference(self) -> Reference:
        return self.added.reference if self.added else registry.built_in(self.method)


def reproduce(
    experiment: str | Path,
    *,
    train: bool = True,
    isolate: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> Reproduction | Listing:
    """Train what `experiment` lacks, and return a report that also has a `comparison` DataFrame.

    The keywords are those of `run`, and as there a dry or detached call returns the list of runs.
    Without `train`, only what is stored is reported.
    """
    paper, cells = papers.find(experiment)
    select(cell.metric for cell in cells)  # refuses an unknown one before any training
    request = RunOptions.load(**options)
    pairs = [*_with_setups([*_wanted(paper, cells, request)], request)]
    if not (wanted := [setup for _, setup in pairs]):
        raise UsageError(f"none of these methods fits the scenario of {experiment}.")
    trains = train and not request.dry_run
    if trains:
        require_launchable(wanted, request, isolate=isolate)
    jobs = plan(wanted, prepare=trains)
    attempted = None
    if train or request.dry_run:
        attempted = complete(in_order(jobs.values()), request, isolate=isolate, callback=callback)
        if isinstance(attempted, Listing):
            return attempted
    results, unfinished = read_folder(request.out)
    if attempted:  # an old failure on another device is not this call's
        unfinished = attempted.unfinished
    found = Reproduction(paper, [*_targets(pairs, jobs)], results, unfinished)
    if not train and not found.results:
        log.warning("None of these runs is in %s. Leave out --no-train to train them.", request.out)
    return found


def _wanted(paper: Paper, cells: Sequence[Cell], request: RunOptions) -> Iterator[_Wanted]:
    """The cells of the methods and datasets asked for. Another dataset copies the first one's."""
    given = request.model_fields_set
    known = {method for cell in cells for method in cell.methods}
    kept, added = _chosen_methods(request.methods if "methods" in given else ["all"], known)
    by_dataset = grouped(cells, paper.dataset_of)
    for dataset in request.dataset if "dataset" in given else by_dataset:
        name = registry.dataset(dataset).name
        of_dataset = [
            _Wanted(cell, method, dataset, paper.options_of(cell, name), name in by_dataset)
            for cell in by_dataset.get(name) or next(iter(by_dataset.values()))
            for method in cell.methods
        ]
        yield from (each for each in of_dataset if each.method in kept)
        for method in added:
            yield from _rows_of(method, of_dataset, paper, name)


def _chosen_methods(
    references: Sequence[Any], known: Collection[str]
) -> tuple[set[str], list[Found[Method]]]:
    """Those of the paper's methods that are kept, and the user's additions."""
    kept, added = set[str](), []
    for reference in references:
        spelled = {name for name in known if spelling(name) == spelling(str(reference))}
        if spelled or str(reference).lower() == "all":
            kept |= spelled or {*known}
            continue
        found = registry.method(reference)
        if found.origin == registry.BUILT_IN and found.name in known:  # named by an alias
            kept.add(found.name)
        else:
            added.append(found)
    return kept, added


def _rows_of(
    method: Found[Method], papers_own: Sequence[_Wanted], paper: Paper, dataset: str
) -> Iterator[_Wanted]:
    """It stands in for the nearest of the paper's methods that it builds on, with their settings.

    Any other method gets the settings that the paper's methods share.
    """

    def place(each: _Wanted) -> tuple[object, ...]:
        cell, options = each.cell, each.published
        return cell.experiment, cell.metric, options.scenario, options.chosen_task

    classes = {each.method: each.reference for each in papers_own}
    names = {registry.method(reference).cls: name for name, reference in classes.items()}
    for alike in grouped(papers_own, place).values():
        first = alike[0]
        if first.published.scenario not in method.cls.scenarios:
            continue
        present = {each.method for each in alike}
        base = next((names[c] for c in method.cls.__mro__ if names.get(c) in present), None)
        if base:
            yield from (each._replace(added=method) for each in alike if each.method == base)
            continue
        shared = paper.options_of(first.cell.model_copy(update={"set": {}}), dataset).set
        shared |= _shared(first.published.set)
        published = first.published.model_copy(update={"set": shared})
        yield first._replace(method="", published=published, added=method)


def _with_setups(wanted: Sequence[_Wanted], request: RunOptions) -> Iterator[tuple[_Wanted, Setup]]:
    """The paper's options, under those that the user gave."""
    references = dict.fromkeys(each.reference for each in wanted)
    names = {reference: registry.method(reference).name for reference in references}
    user_set = {spelling(given.key) for given in request.assignments}

    def shared_options(each: _Wanted) -> dict[str, Any]:
        published = each.published
        options = {k: getattr(published, k) for k in published.model_fields_set}
        options = {k: v for k, v in sorted(options.items()) if k not in request.model_fields_set}
        settings = {k: v for k, v in _shared(published.set).items() if spelling(k) not in user_set}
        return options | {"dataset": (each.dataset,), "set": settings | request.set}

    for alike in grouped(wanted, lambda each: repr(shared_options(each))).values():
        # The methods of all cells take part, so that the user's --set can address any.
        own = request.model_copy(update=shared_options(alike[0]) | {"methods": (*references,)})
        from_first_task = setups(own.model_copy(update={"chosen_task": 0}), skip_misfits=True)
        tasks = own.tasks or max((setup.tasks for setup in from_first_task), default=1)
        if (
            max(chosen_tasks(own.chosen_task)) >= tasks
            and "chosen_task" not in request.model_fields_set
        ):
            continue  # the user's runs end before this cell's task
        by_method = grouped(setups(own, skip_misfits=True), lambda setup: setup.method.name)
        for each in alike:
            if (name := names[each.reference]) not in by_method:
                raise UsageError(f"{name} does not fit the scenario or the options of its cell.")
            for setup in by_method[name]:
                free = {k: v for k, v in each.settings.items() if not _is_users(setup, k)}
                if _is_users(setup, "epochs"):  # which the paper's count of steps would override
                    free.pop("steps", None)
                yield each, setup.changed(free, "the paper")


def _targets(
    pairs: Sequence[tuple[_Wanted, Setup]], jobs: dict[Setup, list[Job]]
) -> Iterator[Target]:
    """What to compare. Cells that the user's options make the same run count once."""

    def place(pair: tuple[_Wanted, Setup]) -> tuple[str, ...]:
        (cell, *_), setup = pair
        dataset, scenario = setup.testbed.dataset.name, setup.request.scenario
        return cell.experiment, dataset, scenario, cell.metric, setup.method.name

    for alike in grouped(pairs, place).values():
        published = [e.settings | {"chosen_task": e.published.chosen_task} for e, _ in alike]
        varied = [*differing(published)[0]]
        targets = [_target(each, setup, jobs[setup], varied) for each, setup in alike]
        for same in grouped(targets, lambda t: (t.specs[0].group, t.chosen_task)).values():
            yield min(same, key=lambda target: len(target.departures))


def _target(wanted: _Wanted, setup: Setup, jobs: list[Job], varied: Sequence[str]) -> Target:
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
    departures += [
        assignment(key, ours[key])
        for key in setup.sources
        if _is_users(setup, key)
        and (ours[key] != settings[key] if key in settings else key in setup.departures)
    ]
    if wanted.added:
        departures = []  # it has no figure to depart from
    elif not wanted.has_figures:
        departures = [f"it has no figures for {testbed.dataset.name}"]
    stated = (theirs | settings).items()
    is_own = (
        wanted.has_figures
        and not wanted.added
        and all(ours[key] == value for key, value in stated if key in varied)
    )
    return Target(
        experiment=cell.experiment,
        method=setup.method.name if wanted.added else wanted.method,
        variant=assignments({key: ours[key] for key in varied}),
        metric=select([cell.metric])[0],
        chosen_task=setup.request.chosen_task,
        specs=[job.spec for job in jobs],
        published=Summary(cell.mean, cell.std) if is_own else NOTHING,
        rivals=0 if wanted.added else len(cell.methods),
        departures=departures,
        note="" if wanted.added else cell.note,
    )


def _shared(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key.startswith(SHARED_SETTINGS)}


def _is_users(setup: Setup, key: str) -> bool:
    """The paper's data and backbone settings count too, but never differ from the paper's."""
    return setup.sources.get(key) in (FROM_FILE, FROM_FLAG)
