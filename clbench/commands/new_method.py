"""`clbench new-method`: a copy of template.py under the user's name for it."""

import keyword
import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

from clbench.core.errors import UsageError
from clbench.core.files import require_writable, write_text
from clbench.planning import registry
from clbench.planning.request import shipped

_TEMPLATE_CLASS = "MyMethod"


def new_method(name: str | Path) -> Path:
    """Write a working method to `NAME.py`, which must not exist, and return that path."""
    given = Path(name).expanduser()
    stem = re.sub(r"\.py$", "", given.name, flags=re.IGNORECASE)
    if not re.fullmatch(r"[^\W_][\w-]*", stem):
        raise UsageError(f"{str(name)!r} cannot name a method. Use letters, digits, _ and -.")
    path = given.with_name(f"{stem}.py")
    registry.require_free_name(stem.lower(), str(path))
    if stem in sys.stdlib_module_names or stem in packages_distributions():
        raise UsageError(f"{path.name} would hide Python's module {stem}. Choose another name.")

    template = shipped("template").read_text(encoding="utf-8")
    source = template.replace(_TEMPLATE_CLASS, _class_name(stem, template))
    require_writable(path.parent)
    if path.exists() or path.is_symlink():
        raise UsageError(f"{path} exists. Choose another name, or move it.")
    write_text(path, source.replace("NAME.py", path.name))
    return path


def _class_name(stem: str, template: str) -> str:
    name = "".join(word[:1].upper() + word[1:] for word in re.split(r"[_-]", stem))
    is_taken = keyword.iskeyword(name) or name in re.findall(r"\w+", template)
    return name if name.isidentifier() and not is_taken else _TEMPLATE_CLASS
