"""A result belongs to exactly the code that made it."""

import importlib
import linecache
import sys
from pathlib import Path
from types import ModuleType

import pytest

import clbench

METHOD = """
import helper
from clbench import Method

class Mine(Method):
    def learn(self, task):
        self.record("used", value=helper.value())
"""


@pytest.fixture(autouse=True)
def _own_modules(cli):
    """A folder, a path and imports of its own for each test."""
    sys.path.insert(0, str(Path.cwd()))  # before the folders of other tests' plugins
    yield
    for name in ("helper", "mine"):
        sys.modules.pop(name, None)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    importlib.invalidate_caches()


def helper(value):
    return f"VALUE = {value}\ndef value():\n    return VALUE\n"


def ran(*methods):
    return clbench.run(methods=methods, seeds=1, tasks=1).results


def used(method):
    (run,) = ran(method)
    return run.events[0]["value"]


def planned_hash(method):
    (run,) = clbench.run(methods=[method], seeds=1, dry_run=True, out="unused").unfinished
    return run.spec.source_hash


@pytest.fixture
def cell(monkeypatch):
    """Runs text as a notebook does, and returns the notebook's names."""
    notebook = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def run(text):
        name = f"<cell {hash(text)}>"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), vars(notebook))
        return notebook

    return run


@pytest.mark.parametrize(
    "definition",
    [
        "def value(): return {}",
        "def value(n={}): return n",
        "N = {}\ndef value(): return N",
        "CONFIG = dict(n=[{}])\ndef value(): return CONFIG['n'][0]",
        "def inner(): return {}\ndef value(): return [inner() for _ in 'a'][0]",
        "class Box:\n    @staticmethod\n    def get(): return {}\nvalue = lambda: Box.get()",
        "import argparse\nargs = argparse.Namespace(n={})\ndef value(): return args.n",
        "import functools\nvalue = functools.partial(max, 0, {})",
        "import functools\n@functools.cache\ndef value(): return {}",
        "import torch\nT = torch.tensor([{}])\ndef value(): return int(T)",
        "import torch\n@torch.no_grad()\ndef value(): return {}",
    ],
)
def test_a_notebooks_class_follows_whatever_it_uses(cell, definition):
    cell(definition.format(1))
    method = cell(METHOD.replace("import helper", "").replace("helper.", "")).Mine
    before = planned_hash(method)
    cell("unrelated = network = record = 5")
    assert planned_hash(method) == before
    assert used(method) == 1
    cell(definition.format(2))
    assert used(method) == 2


def test_a_class_that_a_function_made_follows_its_arguments():
    def make(value):
        class Made(clbench.Method):
            def learn(self, task):
                self.record("used", value=value)

        return Made

    assert [used(make(value)) for value in (1, 2, 1)] == [1, 2, 1]
    assert len(clbench.report().results) == 2


def test_an_edited_helper_in_another_folder_makes_another_row():
    write("methods/mine.py", f"import sys; sys.path.append({str(Path.cwd() / 'lib')!r}){METHOD}")
    write("lib/helper.py", helper(1))
    assert used("methods/mine.py") == 1
    write("lib/helper.py", helper(22))
    assert used("methods/mine.py") == 22
    assert list(clbench.report().leaderboard.seeds) == [1, 1]


def test_files_in_two_folders_each_get_the_helper_beside_them():
    for folder, value in (("a", 1), ("b", 2)):
        write(f"{folder}/{folder}_idea.py", METHOD)
        write(f"{folder}/helper.py", helper(value))
    runs = ran("a/a_idea.py", "b/b_idea.py")
    assert [(run.method, run.events[0]["value"]) for run in runs] == [("a_idea", 1), ("b_idea", 2)]


def test_a_file_edited_after_its_import_is_hashed_as_it_was_imported(caplog):
    write("helper.py", helper(1))
    write("mine.py", METHOD)
    as_written = planned_hash("mine.py")
    module = importlib.import_module("mine")
    write("mine.py", METHOD.replace("helper.value()", "7"))

    assert planned_hash(module.Mine) == as_written
    assert "Reload it" in caplog.text
    assert used(module.Mine) == 1
    assert used(importlib.reload(module).Mine) == 7


@pytest.mark.parametrize("edited", [helper(22), helper(1).replace("return", "return 21 +")])
def test_a_helper_edited_before_clbench_saw_it_is_refused(edited):
    write("helper.py", helper(1))
    module = importlib.import_module("helper")
    write("helper.py", edited)
    write("mine.py", METHOD)
    method = importlib.import_module("mine").Mine

    with pytest.raises(clbench.UsageError, match=r"helper\.py was edited after"):
        ran(method)
    importlib.reload(module)
    assert used(method) == 22


def test_a_library_of_another_environment_is_not_the_users_code():
    sys.path.append(str(Path("site-packages").absolute()))
    write("mine.py", METHOD)
    hashes = set()
    for value in (1, 22):
        write("site-packages/helper.py", helper(value))
        hashes.add(planned_hash("mine.py"))
    assert len(hashes) == 1


def test_a_lone_file_has_the_hash_that_format_1_gave_it():
    write("mine.py", "import numpy\nfrom clbench import Method\nclass Mine(Method): pass\n")
    assert planned_hash("mine.py") == "718787d9a313abdb"
