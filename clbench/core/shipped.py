"""What comes with the built-in methods and datasets, which the harness does not know by name."""

from functools import cache
from importlib.metadata import distribution
from typing import Any


def shipped(name: str) -> Any:
    return distribution("clbench").entry_points.select(group="clbench.defaults")[name].load()


@cache
def titles(kind: str) -> dict[str, str]:
    """What the papers call each built-in method, or dataset."""
    names = distribution("clbench").entry_points.select(group=f"clbench.{kind}s").names
    return {name: shipped(f"{kind}_titles").get(name, name.upper()) for name in sorted(names)}
