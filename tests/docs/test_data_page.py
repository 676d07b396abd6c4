"""The Python examples of docs/data.md, up to the point where training would start."""

import re
from pathlib import Path

import pytest

import clbench
from data.copies import class_folders, pack, splits

PAGE = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")
TENSORS, DATASET, PLUGIN = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize(("example", "images"), [(TENSORS, 1797), (DATASET, 120)], ids=["1", "2"])
def test_examples_from_memory(tmp_path, monkeypatch, example, images):
    loaded = []

    def run(dataset, **_):
        made = dataset(dataset.Options(), tmp_path)
        loaded.extend(part for task in range(made.task_count) for part in made.load(0, task))

    monkeypatch.setitem(vars(clbench), "run", run)
    exec(example, {})
    assert sum(len(part.labels) for part in loaded) == images


def test_plugin_example(tmp_path):
    cache, files = tmp_path / "cache", tmp_path / "files"
    files.mkdir()
    names = {}
    exec(PLUGIN, names)
    made = names["Shapes"](clbench.Settings(), cache)
    data = splits(4, (32, 32, 3), each=(10, 2))
    made.prepare([pack(class_folders(files, data, made.sources[0].class_names), "zip")])
    assert made.plan(0)[1].class_names == ("square", "star")
    assert [len(part.labels) for part in made.load(0, 1)] == [18, 2, 4]
