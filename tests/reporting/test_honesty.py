"""A table says what a reader must know, and shows no number that cannot be true."""

import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clbench
from reporting.made_up import result, stored

QUICK = {"seeds": 1, "tasks": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"accuracy": [[80], [85, 70], [78, 60, 9e16]]},
        {"validation_accuracy": [[-1], [85, 70], [78, 60, 90]]},
        {"train_seconds": -12},
        {"seed": -1},
        {"settings": {"lr": 0.3}},
    ],
)
def test_an_impossible_value_is_damage(tmp_path, caplog, change):
    stored(tmp_path, [result(seed=seed, overrides={"lr": 0.1}) for seed in (0, 1)])
    path = next(tmp_path.rglob("seed1/result.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert [run.seed for run in clbench.report(tmp_path).results] == [0]
    assert f"{path} is damaged" in caplog.text


def test_a_run_stored_twice_gives_one_answer_in_any_order_and_names_the_other(tmp_path):
    a = stored(tmp_path / "a", [result(accuracy=[[90]], hardware="one CPU")])
    b = stored(tmp_path / "b", [result(accuracy=[[50]], hardware="another CPU")])
    text = clbench.report(a, b).render()
    assert text == clbench.report(b, a).render()
    said = "The ACC of 50.00 on another CPU counts, and not 90.00 on one CPU."
    assert said in " ".join(text.split())
    assert "differ" not in clbench.report(a, a).render()


@pytest.mark.parametrize("format", ["table", "markdown", "latex", "html", "csv", "runs-csv"])
def test_every_table_shows_what_departs_from_its_protocol(tmp_path, format):
    changed = {"epochs": 3, "capacity": 0.5}
    runs = [
        result("wsn", overrides=changed, departures=["epochs", "capacity"]),
        result("gpm", overrides={"epochs": 3, "lr": 0.3}, departures=["epochs"]),
    ]
    text = clbench.report(stored(tmp_path, runs)).render(format, figures=False)
    tables = text.partition('<h2 id="settings">')[0]
    assert "epochs=3" in tables and "capacity=0.5" in tables and "lr=" not in tables
    assert "csv" in format or "paper protocol except epochs=3" in tables


def test_a_departure_is_a_value_that_the_presets_would_not_give(tmp_path):
    settings = {"epochs": "1", "lr": "0.01", "batch_size": 64}  # the last two are the usual ones
    (run,) = clbench.run(methods="wsn", set=settings, out=tmp_path, **QUICK).results
    assert run.departures == ["epochs"]


def test_a_table_names_a_task_with_few_test_images(tmp_path):
    def table(sizes):
        run = result(accuracy=[[80], [80, 50]], test_sizes=sizes)
        return " ".join(clbench.report(stored(tmp_path / str(sizes), [run])).render().split())

    assert "task 1 has 2. One image moves ACC by up to 25.0 points." in table([120, 2])
    assert "test images" not in table([120, 90])


def test_the_pages_command_repeats_a_row_of_ones_own_files(cli):
    for name in "ab":
        Path("my photos/birds", name).mkdir(parents=True)
        for index in range(6):
            pixels = np.random.RandomState([ord(name), index]).randint(256, size=(16, 16, 3))
            Image.fromarray(pixels.astype("uint8")).save(f"my photos/birds/{name}/{index}.png")
    method = clbench.new_method("ideas/mine")
    report = clbench.run(methods=method, dataset="my photos/birds", backbone="mlp", **QUICK)
    assert report.results[0].test_sizes == [2]

    page = report.render("html", figures=False)
    _, *arguments = shlex.split(html.unescape(re.search("clbench run --methods[^<]*", page)[0]))
    assert "1 run: 1 done." in cli(*arguments, "--dry-run").out
    assert str(Path.cwd()) not in page
