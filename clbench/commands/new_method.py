"""`clbench new-method`: a working method to start from, under the user's name for it."""

import inspect
import keyword
import re
import sys
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path
from textwrap import indent

from clbench.api.method import Method
from clbench.core.errors import UsageError
from clbench.core.files import require_writable, write_text
from clbench.core.shipped import shipped
from clbench.planning import registry

_TEMPLATE_CLASS = "MyMethod"
_DERIVED = '''"""A method for clbench. Change the functions that you need, and delete the rest.

clbench check NAME.py
clbench run --methods {name},NAME.py --seeds 1
"""

{imports}


class MyMethod({base}):
    """{base}, with a change of mine."""

    # Read an option as self.options.strength, and sweep it with --set strength=0.1,1,10.
    class Options({base}.Options):
        strength: float = option(1.0, "An option of mine, which nothing reads yet.", ge=0)
{more}'''


def new_method(name: str | Path, base: str | None = None) -> Path:
    """Write a working method to `NAME.py`, which must not exist, and return that path.

    With `base`, it is a subclass of the installed method of that name.
    """
    given = Path(name).expanduser()
    stem = re.sub(r"\.py$", "", given.name, flags=re.IGNORECASE)
    if not re.fullmatch(r"[^\W_][\w-]*", stem):
        raise UsageError(f"{str(name)!r} cannot name a method. Use letters, digits, _ and -.")
    path = given.with_name(f"{stem}.py")
    registry.require_free_name(stem.lower(), str(path))
    if stem in sys.stdlib_module_names or stem in packages_distributions():
        raise UsageError(f"{path.name} would hide Python's module {stem}. Choose another name.")

    template = _derived(base) if base else shipped("template").read_text(encoding="utf-8")
    source = template.replace(_TEMPLATE_CLASS, _class_name(stem, template))
    require_writable(path.parent)
    if path.exists() or path.is_symlink():
        raise UsageError(f"{path} exists. Choose another name, or move it.")
    write_text(path, source.replace("NAME.py", path.name))
    return path


def overridable_functions(cls: type[Method]) -> list[str]:
    marked = (
        name
        for ancestor in reversed(cls.__mro__)
        for name, member in vars(ancestor).items()
        if getattr(member, "is_overridable", False) is True
    )
    return list(dict.fromkeys(marked))


def _derived(name: str) -> str:
    found = registry.METHODS.get(name)
    base, module = found.cls, found.cls.__module__
    package = module.partition(".")[0]
    if getattr(import_module(package), base.__name__, None) is base:
        module = package
    parts = []
    if base.traits.reference:
        plain = 'model_copy(update={"reference": False, "independent": False})'
        parts.append(f"traits = {base.__name__}.traits.{plain}  # so that tables rank it\n")
    usual = ["learn_jointly" if base.traits.joint else "learn", "predict"]
    parts += [_passing_on(base, function) for function in overridable_functions(base) or usual]
    template = _DERIVED
    if "strength" in base.Options.model_fields:
        template = template.replace("strength", "my_strength")
    return template.format(
        name=found.name,
        base=base.__name__,
        imports=f"from clbench import option\nfrom {module} import {base.__name__}",
        more="".join("\n" + indent(part, "    ") for part in parts),
    )


def _passing_on(base: type[Method], name: str) -> str:
    function = getattr(base, name)
    _, *parameters = inspect.signature(function).parameters
    lines = [f"return super().{name}({', '.join(parameters)})"]
    if summary := inspect.getdoc(function):
        lines.insert(0, f'"""{summary.splitlines()[0]}"""')
    body = indent("\n".join(lines), "    ")
    return f"def {name}({', '.join(['self', *parameters])}):\n{body}\n"


def _class_name(stem: str, template: str) -> str:
    name = "".join(word[:1].upper() + word[1:] for word in re.split(r"[_-]", stem))
    is_taken = keyword.iskeyword(name) or name in re.findall(r"\w+", template)
    return name if name.isidentifier() and not is_taken else _TEMPLATE_CLASS
