"""What rows and datasets are called: as commands take them, as papers do, or as the user says."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from clbench.core.errors import UsageError
from clbench.core.identity import RunSpec
from clbench.core.names import folded, spelling
from clbench.core.shipped import titles
from clbench.core.text import labelled, some


@dataclass(frozen=True)
class Naming:
    as_in_papers: bool = False
    own: Mapping[str, str] = field(default_factory=dict)  # by method, dataset or row's label

    def row(self, method: str, variant: str = "") -> str:
        if variant and (label := labelled(method, variant)) in self.own:
            return self.own[label]
        return labelled(self._name("method", method), variant)

    def benchmark(self, spec: RunSpec) -> str:
        return spec.model_copy(update={"dataset": self._name("dataset", spec.dataset)}).benchmark

    def _name(self, kind: str, name: str) -> str:
        return self.own.get(name) or (titles(kind).get(name, name) if self.as_in_papers else name)


def split_labels(text: str) -> list[str]:
    """At the commas that are outside parentheses."""
    return [part.strip() for part in re.findall(r"(?:[^,(]|\([^)]*\)?)+", text) if part.strip()]


def match_label(given: str, labels: Collection[str]) -> str:
    """The one of `labels` that is meant, whatever its spaces, case and order of settings."""

    def parts(label: str) -> tuple[str, set[str]]:
        name, _, variant = label.partition("(")
        settings = folded(variant).replace(" ", "").removesuffix(")")
        typed = {spelling(title): typed for typed, title in titles("method").items()}
        return spelling(typed.get(spelling(name), name)), {*settings.split(",")}

    if given in labels:
        return given
    for label in labels:
        if parts(label) == parts(given):
            return label
    alike = [label for label in labels if parts(label)[0] == parts(given)[0]]
    raise UsageError(f"no row is called {given!r}. Choose from: {some(alike or labels, '; ', 20)}.")
