"""What tests in several folders share."""

import os
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

from clbench.planning.jobs import in_order, plan
from clbench.planning.request import RunOptions
from clbench.planning.setups import setups

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# The methods of the LEAF paper's tables, with its references. Tests of what these must learn, and
# of their presets, ask nothing of a new method: it needs only its own tests and the contract.
METHODS = [
    *("ada_qpacknet", "agem", "cuber", "finetune", "gpm", "independent", "leaf", "leaf_control"),
    *("leaf_ncd", "leaf_nu", "multitask", "spg", "supsup", "trgp", "wsn"),
]


def planned_jobs(prepare=False, **options):
    """What `clbench.run` would train."""
    return in_order(plan(setups(RunOptions.load(**options)), prepare=prepare).values())


def result_files(out):
    return sorted((out / "runs").rglob("result.json"))


def documented_files(page):
    """The code blocks of a page that start with a file's name, by that name."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", text, re.DOTALL))


class Environment:
    """A new virtual environment, with this one's libraries but without its clbench."""

    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.bin, self.cwd = folder / "venv" / "bin", folder / "work"
        self.cwd.mkdir()
        libraries = folder / "libraries"
        libraries.mkdir()
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "clbench" not in entry.name:
                (libraries / entry.name).symlink_to(entry)
        self.packages = next(folder.glob("venv/lib/*/site-packages"))
        (self.packages / "libraries.pth").write_text(f"{libraries}\n")

    def run(self, program, *arguments):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            [self.bin / program, *arguments],
            cwd=self.cwd,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *targets):
        self.run("python", "-m", "pip", "install", "--no-index", "--no-build-isolation", *targets)
