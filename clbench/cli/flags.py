"""Giving a command the fields of an options class as its flags."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Annotated, Any, get_origin

import typer
from pydantic.fields import FieldInfo

from clbench.core.settings import Settings
from clbench.planning.request import RunOptions

Command = Callable[..., None]


def with_flags(
    schema: type[Settings] = RunOptions,
    *,
    only: Collection[str] = (),
    without: Collection[str] = (),
) -> Callable[[Command], Command]:
    """The flags that the user gave arrive in the command's `**options`, still as text."""
    flags = {
        name: _flag(name, field)
        for name, field in schema.model_fields.items()
        if name not in without and (name in only or not only)
    }

    def decorate(command: Command) -> Command:
        @wraps(command)
        def given_only(**values: Any) -> None:
            absent = {name for name in flags if values[name] in (None, False, [])}
            command(**{name: value for name, value in values.items() if name not in absent})

        own = inspect.signature(command).parameters.values()
        parameters = [*(p for p in own if p.kind != p.VAR_KEYWORD), *flags.values()]
        vars(given_only)["__signature__"] = inspect.Signature(parameters)
        given_only.__annotations__ = {p.name: p.annotation for p in parameters}
        return given_only

    return decorate


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    is_switch, repeats = field.annotation is bool, get_origin(field.annotation) in (dict, list)
    kind: Any = bool if is_switch else list[str] | None if repeats else str | None
    has_default = not (is_switch or repeats or field.default is None)
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        help=f"{field.description} Default: {field.default}." if has_default else field.description,
        metavar=None if is_switch else "VALUE",
        show_default=False,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if is_switch else None,
        annotation=Annotated[kind, option],
    )
