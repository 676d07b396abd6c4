import csv
import html
import io
import re
import shlex
import subprocess
import sys

import pytest

import clbench
from clbench.cli import app
from reporting.made_up import result, seeds, stored


def command(*words):
    return app([*map(str, words)], standalone_mode=False)


@pytest.fixture
def out(tmp_path):
    return stored(tmp_path / "my résults", seeds("wsn", [70, 80, 60]) + seeds("leaf", [71, 82, 63]))


def test_report_prints_what_its_flags_ask_for(out, capsys):
    command("report", out, "--format", "CSV", "--methods", "LEAF", "--baseline", "wsn")
    leaf, wsn = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (leaf["acc_difference"], wsn["acc_mean"]) == ("2.0000", "70.0000")


@pytest.mark.parametrize(
    ("name", "flags", "start"),
    [
        ("new/a.HTML", ["--no-figures"], "<!doctype"),
        ("a.tex", [], "% Needs"),
        ("a.txt", [], "digits: paper"),
        ("a.tex", ["--format", "markdown"], "### Digits"),
    ],
)
def test_the_output_files_suffix_is_the_default_format(out, tmp_path, capsys, name, flags, start):
    command("report", out, "--output", tmp_path / name, *flags)
    assert (tmp_path / name).read_text(encoding="utf-8").startswith(start)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "flags",
    [
        ["--format", "pdf"],
        ["--metrics", "ac"],
        ["--figure-format", "gif"],
        ["--baseline", "gpm"],
        ["--rename", "gpm=Theirs"],
        ["--rename", "wsn"],
        ["--label", "a}b"],
        ["--columns", "rows"],
        ["--figures", "kept.md"],
        ["--output", "."],
        ["--output", "kept.md/below.md"],
    ],
)
def test_bad_flags_are_refused_and_keep_the_old_output(out, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.md").write_text("old")
    with pytest.raises(clbench.UsageError):
        command("report", out, "--output", "kept.md", *flags)
    assert (tmp_path / "kept.md").read_text() == "old"


@pytest.mark.slow
def test_a_report_with_figures_needs_neither_torch_nor_the_plugin(tmp_path):
    stored(tmp_path / "results", [result("a_plugin", source_hash="abc")])
    script = "import sys; sys.modules['torch'] = None; from clbench.cli import main; main()"
    flags = ["report", "--output", "page.html", "--figures", "plots", "--figure-format", "png"]
    subprocess.run([sys.executable, "-c", script, *flags], cwd=tmp_path, check=True)
    assert "a_plugin" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert [path.read_bytes()[:4] for path in (tmp_path / "plots").iterdir()] == [b"\x89PNG"] * 5


@pytest.mark.slow
def test_the_pages_command_repeats_the_run_bit_for_bit(tmp_path):
    changed = {"epochs": 1, "capacity": 0.2, "backbone.norm": "per_task"}
    first = clbench.run(methods="leaf", seed_list=[3], set=changed, out=tmp_path / "a", threads=1)
    (line,) = re.findall("<pre>(.*)</pre>", first.render("html", figures=False))
    words = shlex.split(html.unescape(line))
    subprocess.run([sys.executable, "-m", *words, "--out", tmp_path / "b"], check=True)
    (run,), (repeat,) = first.results, clbench.report(tmp_path / "b").results
    assert (repeat.identity, repeat.accuracy) == (run.identity, run.accuracy)
