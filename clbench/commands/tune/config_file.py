"""The config file that `clbench tune` writes. It adds to an earlier one, and loses none of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from clbench.core.errors import UsageError, log
from clbench.core.files import move_aside, write_text
from clbench.core.identity import CONDITIONS, SHARED_SETTINGS
from clbench.core.names import spelling
from clbench.core.text import assignment, printable
from clbench.planning.request import CONFIG_FORMAT, RunOptions, option_name

OPTIONS = CONDITIONS - {"tasks"}  # those of the trials that the file repeats


class Choice(NamedTuple):
    """One method's tuned settings."""

    method: str
    reference: str | None  # None for a class from Python, which a file cannot name
    settings: dict[str, Any]
    remarks: dict[str, str]  # by option, how its value was chosen


def write(
    path: Path, conditions: Mapping[str, Any], shared: Mapping[str, Any], choices: list[Choice]
) -> None:
    """`conditions` are the options of the trials, and `shared` their data and backbone settings."""
    import tomlkit

    earlier = _comparable(path, conditions, shared)
    fresh = tomlkit.dumps({"format": CONFIG_FORMAT, **conditions})
    document: Any = tomlkit.parse(path.read_text(encoding="utf-8-sig") if earlier else fresh)
    keys = {option_name(key): key for key in document}

    listed = [*earlier.methods] if earlier and "methods" in keys else []
    if added := [c.reference for c in choices if c.reference and c.reference not in listed]:
        document[keys.get("methods", "methods")] = [*listed, *added]
    table = document.setdefault(keys.get("set", "set"), tomlkit.table())
    if not earlier:
        table.update({key: _as_setting(value) for key, value in shared.items()})

    loses_something = path.exists() and not earlier
    for method, _, settings, remarks in choices:
        new = {f"{method}.{key}": _as_setting(value) for key, value in settings.items()}
        for key in [key for key in table if spelling(key.split(".")[0]) == spelling(method)]:
            if table[key] != new.get(key):
                loses_something = True
                del table[key]
        for key, value in settings.items():
            if f"{method}.{key}" not in table:
                item = tomlkit.item(_as_setting(value))
                if key in remarks:
                    item.comment(printable(remarks[key]))
                table[f"{method}.{key}"] = item

    if loses_something:
        kept = move_aside(path, path.stem, path.suffix)
        log.warning("The earlier %s had other settings, and is kept as %s.", path, kept.name)
    write_text(path, tomlkit.dumps(document))


def _comparable(
    path: Path, conditions: Mapping[str, Any], shared: Mapping[str, Any]
) -> RunOptions | None:
    """The options in `path`, if they are for the same data, network and protocol."""
    try:
        earlier = RunOptions.load(config=path)
    except UsageError:
        return None
    ours = RunOptions.load(**conditions).model_dump(include=OPTIONS)
    theirs = {a.key: a.value for a in earlier.assignments if a.key.startswith(SHARED_SETTINGS)}
    same_settings = theirs == {key: _as_setting(value) for key, value in shared.items()}
    return earlier if same_settings and earlier.model_dump(include=OPTIONS) == ours else None


def _as_setting(value: Any) -> Any:
    """TOML has no null, and in a config file a list means several runs."""
    return assignment("", value)[1:] if value is None or isinstance(value, list) else value
