import csv
import html
import io
import os
import re
import shlex
import subprocess

import pytest

from clbench import Report, UsageError
from clbench.storage.runs import Unfinished
from reporting.made_up import ablated, result, seeds

AWKWARD = "=<b>$x^$ & 5% |a| *b* [red]\\input{c} #~_\x1b[2J é 名"


@pytest.fixture
def report():
    falling = [result("finetune", seed, [[90], [80 - 3 * seed, 91]]) for seed in range(3)]
    return Report(seeds("wsn", [90, 92, 94.5]) + falling, baseline="wsn")


@pytest.fixture
def awkward():
    names = {"dataset": AWKWARD, "notes": [AWKWARD], "overrides": {"tag": AWKWARD}}
    runs = seeds(AWKWARD, [90, 92, 94.5], **names) + seeds("[1] plain", [50, 51, 53], **names)
    failed = Unfinished(spec=result(AWKWARD, 9), error=f"{AWKWARD}\nand a second line")
    return Report(runs, [failed], baseline=AWKWARD)


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_all_formats_agree_on_the_numbers(report):
    rows = records(report.render("csv"))
    assert [float(row["acc_mean"]) for row in rows] == pytest.approx([92.1667, 84])
    assert [float(row["acc_mean"]) for row in rows] == pytest.approx(
        list(report.leaderboard.acc_mean), abs=1e-4
    )
    long = records(report.render("runs-csv"))
    assert [float(run["bwt_tc"]) for run in long] == list(report.runs.bwt_tc)
    assert list(report.runs.bwt_tc) == [0, 0, 0, -10, -13, -16]
    expected = {
        f"{float(row[f'{key}_mean']):.2f} ± {float(row[f'{key}_std']):.2f}"
        for row in rows
        for key in ("acc", "bwt_tc")
    }
    for format in ("table", "markdown", "latex", "html"):
        text = report.render(format, metrics="acc,bwt_tc", figures=False)
        plain = text.replace(r"$\pm$", "±").replace("$-$", "-")
        assert set(re.findall(r"-?[\d.]+ ± [\d.]+", plain)) == expected
        assert f"{float(rows[1]['acc_low']):.2f}, {float(rows[1]['acc_high']):+.2f}" in plain


def test_each_format_has_its_own_bold(report):
    assert "**92.17 ± 2.25**" in report.render("markdown", metrics="bwt,chosen_task_acc")
    assert r"\textbf{92.17 $\pm$ 2.25}" in report.render("latex")
    assert "<b>92.17 ± 2.25</b>" in report.render("html", figures=False)


def test_latex_sets_datasets_side_by_side():
    runs = seeds("a", [70, 72]) + seeds("b", [60]) + seeds("a", [50, 52], dataset="other")
    text = Report(runs).render("latex", metrics="acc")
    assert r"Metric & Method & Digits & other \\" in text
    assert r"ACC & a & 71.00 $\pm$ 1.41 & 51.00 $\pm$ 1.41 \\" in text
    assert r" & b & 60.00 (n=1) &  \\" in text


def test_latex_also_has_methods_by_metrics_in_one_column_with_a_label():
    report = Report(seeds("agem", [70, 72]) + seeds("derpp", [60, 62], dataset="cifar100"))
    text = report.render("latex", metrics="acc,bwt", columns="metrics", label="tab:main")
    assert r"Method & ACC & BWT \\" in text and r"A-GEM & 71.00 $\pm$ 1.41 & 0.00" in text
    assert re.findall(r"label\{(.*)\}", text) == ["tab:main", "tab:main-2"]
    assert text.count(r"\begin{table}") == 2 and r"\caption{CIFAR-100: paper protocol" in text
    assert r"\begin{table*}" in report.render("latex", metrics="all", columns="metrics")
    with pytest.raises(UsageError, match="cannot be a LaTeX label"):
        report.render("latex", label=r"}\input{x")


def test_rows_take_the_users_names_but_data_keeps_the_typed_ones():
    runs = ablated(1, [70]) + ablated(2, [72]) + seeds("ada_qpacknet", [60])
    report = Report(runs).renamed({"LEAF": "Ours", "leaf(h=2)": "α & β", "digits": "Mine"})
    text = report.render("latex", metrics="acc")
    assert all(name in text for name in ("Ours (h=1)", r"$\alpha$ \& $\beta$", "Ada-QPackNet"))
    assert "ada_qpacknet" in report.render() and "Mine: paper" in report.render()
    legend = report.figures()["digits-paper-accuracy"].legends[0]
    assert [text.get_text() for text in legend.texts] == ["Ours (h=1)", "α & β", "Ada-QPackNet"]
    assert report.render("csv") == Report(runs).render("csv")
    with pytest.raises(UsageError, match="no row is called 'gpm'"):
        report.renamed({"gpm": "Theirs"})


def test_the_page_opens_on_its_fullest_table():
    runs = [result(dataset="a"), result(dataset="b"), result("gpm", dataset="b")]
    assert re.search("<h3>(.)", Report(runs).render("html", figures=False))[1] == "b"


def test_an_unknown_format_or_metric_is_refused(report):
    with pytest.raises(UsageError, match="Did you mean 'latex'"):
        report.render("latx")
    with pytest.raises(UsageError, match="Did you mean 'forgetting'"):
        report.render(metrics="acc,forgeting")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1"])
def test_a_csv_cell_never_starts_a_formula(name):
    for format, bwt in (("csv", "bwt_mean"), ("runs-csv", "bwt")):
        (row,) = records(Report([result(name)]).render(format))
        assert row["method"] == f"'{name.strip()}"
        assert row[bwt] == "-6.0000"


def test_names_stay_text(awkward):
    assert "\x1b" not in awkward.render() and "[red]" in awkward.render()
    markdown = awkward.render("markdown")
    assert r"=\<b\>\$x^\$ \& 5% \|a\| \*b\* \[red\]\\input{c}" in markdown
    page = awkward.render("html", figures=False)
    assert "<b>$x" not in page and AWKWARD in html.unescape(page)
    assert r"\input{" not in awkward.render("latex")


def test_the_page_gives_the_command_that_repeats_a_row():
    settings = {"tag": "a b; rm $HOME", "sizes": [1, 2], "floor": None, "data.flip": True}
    page = Report(seeds("leaf", [1, 2], 3, chosen_task=1, settings=settings)).render(
        "html", figures=False
    )
    (command,) = re.findall("<pre>(.*)</pre>", page)
    words = shlex.split(html.unescape(command))
    assert " ".join(words[:22]) == (
        "clbench run --methods leaf --dataset digits --protocol paper --backbone mlp "
        "--tasks 2 --scenario task --chosen-task 1 --precision fp32 --device cpu --seed-list 3,4"
    )
    assert words[-7::2] == ["tag=a b; rm $HOME", "sizes=[1, 2]", "floor=none", "data.flip=true"]


def compiled(tables, tmp_path):
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}",
        encoding="utf-8",
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)
    subprocess.run(["pdftotext", "paper.pdf"], cwd=tmp_path, check=True)
    return (tmp_path / "paper.txt").read_text(encoding="utf-8")


@pytest.mark.slow
def test_pdflatex_compiles_the_tables(report, awkward, tmp_path):
    no_later_task = Report([result(accuracy=[[50]])]).render("latex", metrics="bwt")
    tables = report.render("latex", metrics="all") + awkward.render("latex") + no_later_task
    text = compiled(tables, tmp_path)
    assert "92.17 ± 2.25" in text and r"\input{c}" in text


@pytest.mark.slow
def test_pdflatex_loses_no_line_of_long_tables_however_many(tmp_path):
    runs = [result(f"m{number}x") for number in range(100)]
    runs += [result(dataset=f"d{number}") for number in range(300)]
    text = compiled(Report(runs).render("latex", metrics="acc"), tmp_path)
    assert text.count("76.00") == len(runs)


CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom "
    "--window-size=500,800"
)
PROBE = """<script>
const table = document.querySelector("table");
const names = () => [...table.tBodies[0].rows].map(row => row.cells[0].textContent).join();
const heading = [...table.querySelectorAll("button")].find(b => b.textContent === "BWT");
addEventListener("load", () => {
  const seen = [names()];
  for (const click of [1, 2]) { heading.click(); seen.push(names()); }
  seen.push([...document.images].filter(image => image.naturalWidth).length);
  document.body.style.width = "358px";  // what a screen of 390 leaves
  const edge = document.body.getBoundingClientRect().right;
  seen.push([...document.images].every(image => image.getBoundingClientRect().right <= edge));
  for (const box of document.querySelectorAll(".scrolls")) box.scrollLeft = 9999;
  const start = table.getBoundingClientRect().left + table.parentElement.scrollLeft - 1;
  const methods = [...document.querySelectorAll("td.method")];
  seen.push(methods.length > 4 && methods.every(c => c.getBoundingClientRect().left >= start));
  seen.push(document.documentElement.scrollWidth <= innerWidth);
  document.title = seen.join(" ");
});
</script>"""


@pytest.mark.slow
def test_the_page_sorts_in_chromium_on_a_narrow_screen_with_no_console_error(tmp_path):
    finals = {"a": [70, 99], "b": [81, 80], "c": [78, 60]}  # BWT is −10, +1 and −2
    runs = [result(name, accuracy=[[80], last]) for name, last in finals.items()]
    page = Report([*runs, result("joint", accuracy=[[None], [99, 99]])], baseline="a").render(
        "html"
    )
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    (tmp_path / "page.html").write_text(page + PROBE, encoding="utf-8")
    flags = [*CHROMIUM_FLAGS.split(), f"--user-data-dir={tmp_path}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it
    browser = subprocess.run(
        ["chromium", *flags, (tmp_path / "page.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        check=True,
        timeout=120,
    )
    assert "CONSOLE" not in browser.stderr
    assert "<title>joint,a,b,c b,c,a,joint a,c,b,joint 5 true true true</title>" in browser.stdout
