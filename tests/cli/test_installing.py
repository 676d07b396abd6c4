import shutil
import subprocess
import sys

import pytest

from helpers import ROOT, Environment

pytestmark = pytest.mark.slow


def wheel(folder):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    for name in ("clbench", "methods", "datasets", "papers"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_runs_outside_the_checkout(tmp_path, source):
    environment = Environment(tmp_path)
    environment.install(source(tmp_path / "source"))
    assert "leaf" in environment.run("clbench", "run", "--seeds", "1")
    assert "<table" in environment.run("clbench", "report", "--format", "html", "--no-figures")
    assert "250 runs" in environment.run("clbench", "reproduce", "table1", "--dry-run")
    home = environment.run(
        "python", "-c", "import clbench_methods; print(clbench_methods.__file__)"
    )
    assert home.startswith(str(environment.packages))
