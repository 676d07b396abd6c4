"""The manual's examples run, its links lead somewhere, and it names the whole public API."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import clbench
import clbench_methods
from clbench import data, kit
from clbench.planning.request import RunOptions
from docs.reference_tables import REFERENCE
from helpers import PAGES, ROOT, documented_files

# A command that needs real data, other hardware or an installed plugin is only parsed.
OUT_OF_REACH = re.compile(
    r"^clbench (?!report).*(cifar100(?!.*--dry-run)|mnist|cifar10 |buzzega|hsu|vandeven|lin20)"
    r"|mcdonnell"
    r"|five_datasets|birds|figure3|--jobs|\bewc( |$)"
)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "tutorial"], ids=lambda p: p.stem)
def test_the_examples_run(cli, page):
    for name, text in documented_files(page).items():
        Path(name).write_text(text, encoding="utf-8")
    shutil.copytree(REFERENCE / "runs", "results/reference/runs")
    if page.stem in ("reports", "clusters", "files"):  # they start from stored runs
        for out in ("results", "shared-results"):
            clbench.run(methods="wsn,leaf", seeds=1, set={"epochs": 1}, out=out)

    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "clbench":
            outcome = cli(*arguments, *["--help"] * bool(OUT_OF_REACH.search(line)))
            assert outcome.status == 0, f"{line}\n{outcome.err}"
    if page.stem not in ("data", "extending"):  # theirs have tests of their own
        for example in blocks(page, "python"):
            exec(example, {"clbench": clbench, "Between": clbench.Between})


@every_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https:)(.*?)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), target


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api", [*dir(clbench), *kit.__all__, *data.__all__]),
        ("commands", [f"--{name.replace('_', '-')}" for name in RunOptions.model_fields]),
        ("files", list(clbench.RunResult.model_fields)),
        ("extending", clbench_methods.__all__),
        ("methods", [listing.name for listing in clbench.available("methods")]),
        ("data", [listing.name for listing in clbench.available("datasets")]),
        ("backbones", [listing.name for listing in clbench.available("backbones")]),
    ],
)
def test_nothing_public_is_left_out(page, names):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
