"""The distributions of this checkout."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Distribution:
    folder: Path

    def __str__(self):
        return self.project["name"]

    @property
    def project(self):
        return tomllib.loads((self.folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]

    @property
    def package(self):
        return str(self).replace("-", "_")

    def files(self, pattern="*"):
        found = (self.folder / self.package).rglob(pattern)
        return sorted(path for path in found if path.is_file() and "__pycache__" not in path.parts)


CORE = Distribution(ROOT)
ALL = [CORE, *(Distribution(path.parent) for path in sorted(ROOT.glob("plugins/*/pyproject.toml")))]
PLUGINS = [each for each in ALL[1:] if "entry-points" in each.project]
LIBRARIES = [each for each in ALL[1:] if each not in PLUGINS]
SAMPLE = ROOT / "plugins/reach-agent-inspection/sample/tickets.csv"
