#!/usr/bin/env python3
"""Work in this checkout with nothing but Python. It installs uv under `.tools/` if the machine has none.

python dev.py reach ARGUMENTS   the `reach` command, with every plugin
python dev.py test [ARGUMENTS]  tox: lint, types, tests and clean installs
python dev.py bench [ARGUMENTS] the benchmarks
"""

import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
NEWEST_PYTHON = "3.15"  # as in tox.ini


def find_uv() -> str:
    home = ROOT / ".tools" / "uv"
    scripts = home / ("Scripts" if os.name == "nt" else "bin")
    os.environ["PATH"] += os.pathsep + str(scripts)
    if not shutil.which("uv"):
        venv.create(home, with_pip=True)
        subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", "uv"], check=True, stdout=sys.stderr)
    return "uv"


def offer_newest_python() -> None:
    """uv downloads a missing Python from GitHub. Where there is micromamba, conda-forge is the surer source."""
    home = ROOT / ".tools" / f"python-{NEWEST_PYTHON}"
    os.environ["PATH"] += os.pathsep + str(home if os.name == "nt" else home / "bin")
    missing = subprocess.run(["uv", "python", "find", "--system", NEWEST_PYTHON], capture_output=True).returncode
    if missing and shutil.which("micromamba"):
        create = ["micromamba", "create", "-qy", "-p", str(home), "-c", "conda-forge", f"python={NEWEST_PYTHON}"]
        subprocess.run(create, check=True, stdout=sys.stderr)


def main(name: str = "", *arguments: str) -> int:
    commands = {
        "reach": ["run", "--project", str(ROOT), "reach"],
        "test": ["tool", "run", "--with", "tox-uv>=1.40,<2", "tox>=4.71,<5", "-c", str(ROOT / "tox.ini")],
        "bench": ["run", "--directory", str(ROOT), "--group", "test", "python", "-m", "benchmarks"],
    }
    if name not in commands:
        print(__doc__, file=sys.stderr)
        return 2
    command = [find_uv(), *commands[name], *arguments]
    if name == "test":
        offer_newest_python()
    if os.name == "posix":
        os.execvp(command[0], command)  # so that signals reach a worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
