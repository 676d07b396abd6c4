"""The cells that a request asks for, each with the setups of its runs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from clbench.api.method import Method
from clbench.core.errors import UsageError
from clbench.core.identity import SHARED_SETTINGS, chosen_tasks, grouped
from clbench.core.names import spelling
from clbench.planning import registry
from clbench.planning.papers import Cell, Paper
from clbench.planning.registry import Found, Reference
from clbench.planning.request import FROM_FILE, FROM_FLAG, RunOptions
from clbench.planning.setups import Setup, section, setups


class Wanted(NamedTuple):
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


def wanted_cells(paper: Paper, cells: Sequence[Cell], request: RunOptions) -> Iterator[Wanted]:
    """The cells of the methods and datasets asked for. Another dataset copies the first one's."""
    given = request.model_fields_set
    known = {method for cell in cells for method in cell.methods}
    kept, added = _chosen_methods(request.methods if "methods" in given else ["all"], known)
    by_dataset = grouped(cells, paper.dataset_of)
    for dataset in request.dataset if "dataset" in given else by_dataset:
        name = registry.dataset(dataset).name
        of_dataset = [
            Wanted(cell, method, dataset, paper.options_of(cell, name), name in by_dataset)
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
    method: Found[Method], papers_own: Sequence[Wanted], paper: Paper, dataset: str
) -> Iterator[Wanted]:
    """It stands in for the nearest of the paper's methods that it builds on, with their settings.

    Any other method gets the settings that the paper's methods share.
    """

    def place(each: Wanted) -> tuple[object, ...]:
        cell, options = each.cell, each.published
        return cell.experiment, cell.metric, options.scenario, options.chosen_task

    scenarios = sorted({each.published.scenario for each in papers_own})
    if not {*scenarios} & {*method.cls.scenarios}:
        raise UsageError(f"{method.name} does not fit the {' or '.join(scenarios)} scenario.")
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


def with_setups(wanted: Sequence[Wanted], request: RunOptions) -> Iterator[tuple[Wanted, Setup]]:
    """The paper's options, under those that the user gave."""
    references = dict.fromkeys(each.reference for each in wanted)
    names = {reference: registry.method(reference).name for reference in references}
    user_set = {spelling(given.key) for given in request.assignments}

    def shared_options(each: Wanted) -> dict[str, Any]:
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
                free = {k: v for k, v in each.settings.items() if not is_users(setup, k)}
                if is_users(setup, "epochs"):  # which the paper's count of steps would override
                    free.pop("steps", None)
                yield each, setup.changed(free, "the paper")


def _shared(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key.startswith(SHARED_SETTINGS)}


def is_users(setup: Setup, key: str) -> bool:
    """The paper's data and backbone settings count too, but never differ from the paper's."""
    return setup.sources.get(key) in (FROM_FILE, FROM_FLAG)
