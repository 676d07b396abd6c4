"""Optional dependencies."""

from importlib.util import find_spec

from clbench.errors import UsageError


def require(feature: str, extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        command = f"pip install {' '.join(missing)}"
        raise UsageError(f"{feature} needs clbench's `{extra}` extra. Add it with: {command}")
