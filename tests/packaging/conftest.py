"""Clean virtual environments outside the checkout, filled by plain pip.

Run these with `python dev.py test -e install`. Only the wheelhouse is filled from an index, and ours are given to that
command as files, so no name of ours is ever looked up.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.distributions import ROOT
from tests.support.project import Project

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
APP = """
from reach_core import Context, Failure, agent

@agent
def split(text: str) -> list[str]:
    if not text.strip():
        raise Failure("no words")
    return text.split()

@agent
async def count(ctx: Context, text: str) -> int:
    return len(await ctx.call(split, text))

@agent
async def ask(ctx: Context, text: str) -> str:
    return await ctx.complete("Answer.", text)
"""


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.timeout(900))  # the first waits for every download


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory, worker_id):
    """Our wheels and sdists, and a wheel of all that they need: no user should need a compiler."""
    shared = tmp_path_factory.getbasetemp()
    folder = (shared if worker_id == "master" else shared.parent) / "wheelhouse"
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder / "done").exists():
            # Each wheel is built from its sdist, so a file that the sdist lacks is missed too.
            subprocess.run(["uv", "build", "--quiet", "--all-packages", "--out-dir", folder], cwd=ROOT, check=True)
            wanted = [*folder.glob("reach_*.whl"), "hatchling", "editables", "pytest", "pytest-asyncio"]
            subprocess.run([*PIP, "download", "--only-binary", ":all:", "--dest", folder, *wanted], check=True)
            done.touch()
    return folder


class Installation(Project):
    """A user's folder with `APP` in it, whose `reach` is that of a new virtual environment."""

    def __init__(self, folder, home, wheelhouse):
        super().__init__(folder, examples=True)
        self.app(APP)
        self.bin = home / "bin"
        self._wheelhouse = wheelhouse
        venv.create(home, symlinks=True)

    def install(self, *requirements):
        options = ["--no-index", "--no-compile", "--find-links", self._wheelhouse]
        subprocess.run([*PIP, "--python", self.bin / "python", "install", *options, *requirements], check=True)

    def plugins(self):
        """Their distributions. The command fails if one is broken."""
        return {plugin["distribution"] for plugin in self.json("plugins")}


@pytest.fixture
def clean(tmp_path, wheelhouse, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with tempfile.TemporaryDirectory() as home, Installation(tmp_path, Path(home), wheelhouse) as installation:
        assert not Path(home).is_relative_to(ROOT)
        monkeypatch.setattr("tests.support.project._command", lambda words: [f"{home}/bin/reach", *map(str, words)])
        yield installation
