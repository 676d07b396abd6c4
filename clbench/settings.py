"""Typed options, and the presets and assignments that give them their values."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from clbench.errors import UsageError, unknown


class Settings(BaseModel):
    """The base of all options: frozen, with unknown keys and non-finite numbers refused.

    A run's identity holds the values that differ from the defaults. So a default never changes
    once results are stored, and a new option's default keeps the old behaviour.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )


SettingsT = TypeVar("SettingsT", bound=Settings)


def option(default: Any, meaning: str, **limits: Any) -> Any:
    """Declare an option. `limits` are pydantic's: `gt`, `ge`, `lt` and `le`."""
    return Field(default, description=meaning, **limits)


@dataclass(frozen=True)
class Between:
    """A range for `clbench tune` to search: of whole numbers, if both ends are."""

    low: float
    high: float
    log: bool = False


class Assignment(NamedTuple):
    key: str
    value: Any
    source: str


class Preset:
    """Option values and their source, for one protocol and some datasets, or for all."""

    def __init__(
        self,
        source: str,
        protocol: str | None = None,
        datasets: str | Iterable[str] = (),
        /,
        **values: Any,
    ) -> None:
        self.protocol = protocol
        self.datasets = (datasets,) if isinstance(datasets, str) else tuple(datasets)
        self.assignments = [Assignment(key, value, source) for key, value in values.items()]

    def covers(self, dataset: str) -> bool:
        return not self.datasets or dataset in self.datasets


@dataclass(frozen=True)
class Resolved(Generic[SettingsT]):
    """Options, and where each value came from."""

    options: SettingsT
    sources: Mapping[str, str]


def resolve(
    schema: type[SettingsT], assignments: Iterable[Assignment], owner: str
) -> Resolved[SettingsT]:
    """Apply `assignments` in order over the defaults."""
    final = {assignment.key: assignment for assignment in assignments}
    options = validate(schema, {key: _typed(a.value) for key, a in final.items()}, owner)
    sources = {key: final[key].source if key in final else "default" for key in schema.model_fields}
    return Resolved(options, sources)


def validate(schema: type[SettingsT], values: Mapping[str, Any], owner: str) -> SettingsT:
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        problem = failure.errors()[0]
        key = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            raise unknown(f"option of {owner}", key, schema.model_fields) from None
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        subject = f"{key}={values.get(key, problem['input'])!r} is refused: " if key else ""
        raise UsageError(f"{owner}: {subject}{reason[0].lower()}{reason[1:]}.") from None


def _typed(value: Any) -> Any:
    """Read the typed forms that pydantic does not: `none` and `[1, 2]`."""
    if isinstance(value, str) and value.lower() in ("none", "null"):
        return None
    if isinstance(value, str) and value.startswith("["):
        with suppress(json.JSONDecodeError):
            return json.loads(value)
    return value
