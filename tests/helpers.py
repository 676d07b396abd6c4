"""What the tests of the harness and of plugins share."""

import os
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
