"""The tutorial, from its first command to its compiled page."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import clbench
from helpers import ROOT


@pytest.mark.slow
def test_an_idea_becomes_a_page(cli):
    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if file := re.match(r"[#%] (\S+)\n", block):
            Path(file[1]).write_text(block, encoding="utf-8")
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "clbench":
                needs_data = "cifar100" in arguments and "--no-train" not in arguments
                outcome = cli(*arguments, *["--dry-run"] * needs_data)
                assert outcome.status == 0, f"{line}\n{outcome.err}"
            else:
                program = sys.executable if program == "python" else program
                subprocess.run([program, *arguments], check=True, stdin=subprocess.DEVNULL)

    assert not re.search("Overfull|undefined", Path("paper.log").read_text(errors="replace"))
    subprocess.run(["pdftotext", "-layout", "paper.pdf"], check=True)
    page = Path("paper.txt").read_text(encoding="utf-8")
    assert page.count("\f") == 1 and "Ours (strength=0.1)" in page
    for row in clbench.report("results").leaderboard.itertuples():
        name = "Ours" if row.method == "mine" else row.method.upper()
        assert re.search(rf"{name} .*{row.acc_mean:.2f} ± {row.acc_std:.2f}", page)
    assert list(clbench.report("sweep", methods="mine").leaderboard.strength) == [0.01, 0.1]
