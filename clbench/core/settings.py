"""Typed options, and the presets and assignments that give them their values."""

import json
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from clbench.core.errors import UsageError, unknown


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


def listed(value: Any) -> Any:
    """A list from comma-separated text, or from one value."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if value is None or isinstance(value, list | tuple | range) else [value]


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
    by_user: bool = False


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
        self.scenarios: tuple[str, ...] = ()
        self.needs_pretrained, self.suits_batch_norm = False, True
        self.datasets = (datasets,) if isinstance(datasets, str) else tuple(datasets)
        self.assignments = [Assignment(key, value, source) for key, value in values.items()]

    @classmethod
    def pretrained(
        cls, source: str, protocol: str | None = None, /, *, batch_norm: bool = True, **values: Any
    ) -> Self:
        """Values for a pretrained backbone, which win over those of all other presets.

        With `batch_norm=False` they are only for one that has none, such as a transformer.
        """
        preset = cls(source, protocol, **values)
        preset.needs_pretrained, preset.suits_batch_norm = True, batch_norm
        return preset

    def only_in(self, *scenarios: str) -> Self:
        self.scenarios = scenarios
        return self


@dataclass(frozen=True)
class Resolved(Generic[SettingsT]):
    """Options, and the assignments that gave them their values, weakest first."""

    options: SettingsT
    assignments: Sequence[Assignment]

    @property
    def sources(self) -> dict[str, str]:
        defaults = dict.fromkeys(type(self.options).model_fields, "default")
        return defaults | {assignment.key: assignment.source for assignment in self.assignments}

    @property
    def departures(self) -> list[str]:
        """The options that the user gave other values than they would have had."""
        usual = {key: field.default for key, field in type(self.options).model_fields.items()}
        usual |= {a.key: a.value for a in self.assignments if not a.by_user}
        given = {a.key for a in self.assignments if a.by_user}
        return [key for key, value in self.options if key in given and value != usual[key]]


def resolve(
    schema: type[SettingsT], assignments: Sequence[Assignment], owner: str
) -> Resolved[SettingsT]:
    """Apply `assignments` in order over the defaults."""
    values = {assignment.key: _typed(assignment.value) for assignment in assignments}
    return Resolved(validate(schema, values, owner), assignments)


def validate(schema: type[SettingsT], values: Mapping[str, Any], owner: str) -> SettingsT:
    try:
        options = schema.model_validate(values)
    except ValidationError as failure:
        problem = failure.errors()[0]
        key = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            raise unknown(f"option of {owner}", key, schema.model_fields) from None
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        subject = f"{key}={_brief(values.get(key, problem['input']))} is refused: " if key else ""
        if problem["type"] == "missing" or isinstance(problem["input"], dict):
            subject = "".join(f"{part}: " for part in problem["loc"])
        raise UsageError(f"{owner}: {subject}{reason[0].lower()}{reason[1:]}.") from None
    for key, value in options:
        if _has_truth_value(values.get(key)) and not _has_truth_value(value):  # pydantic made it 1
            raise UsageError(f"{owner}: {key}={_brief(values[key])} is refused: give a number.")
    return options


def takes(schema: type[Settings], key: str, value: Any) -> bool:
    """Whether `value` is of the option's own type and within its limits."""
    try:
        schema.model_validate({key: _typed(value)})
    except ValidationError as failure:
        return all(problem["loc"][:1] != (key,) for problem in failure.errors())
    return True


def _has_truth_value(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, bool) for item in items)


def _brief(value: Any) -> str:
    return repr(value) if isinstance(value, str) else reprlib.repr(value)


def _typed(value: Any) -> Any:
    """Read the typed forms that pydantic does not: `none` and `[1, 2]`."""
    if isinstance(value, str) and value.lower() in ("none", "null"):
        return None
    if isinstance(value, str) and value.startswith("["):
        with suppress(json.JSONDecodeError, RecursionError):
            return json.loads(value)
    return value
