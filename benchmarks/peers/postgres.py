"""A throwaway PostgreSQL with default settings, for DBOS."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.processes import ROOT, free_port, running

_CONDA = ROOT / ".tools" / "postgresql"


def _find() -> Path | None:
    places = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb"), *_CONDA.glob("bin/initdb")]
    return next((Path(place).resolve().parent for place in places if place), None)


def programs() -> Path:
    """The folder of PostgreSQL's programs, installed from Debian or conda-forge if there is none."""
    if not _find():
        if os.geteuid() == 0 and shutil.which("apt-get"):
            subprocess.run(["apt-get", "update"], check=True, stdout=sys.stderr)
            subprocess.run(["apt-get", "install", "-y", "postgresql"], check=True, stdout=sys.stderr)
        elif conda := shutil.which("micromamba") or shutil.which("conda"):
            command = [conda, "create", "-y", "-p", str(_CONDA), "--override-channels", "-c", "conda-forge"]
            subprocess.run([*command, "postgresql"], check=True, stdout=sys.stderr)
    return _find() or sys.exit("DBOS needs PostgreSQL: install it, or leave dbos out with --systems")


@contextmanager
def postgres() -> Iterator[str]:
    """Yield the URL of a new server on a free loopback port."""
    folder, port = programs(), str(free_port())
    with tempfile.TemporaryDirectory() as data:
        options: dict[str, Any] = {"cwd": data}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(data, "nobody")
            options["user"] = "nobody"
        subprocess.run([folder / "initdb", "--no-sync", "-A", "trust", "-U", "bench", data], check=True, **options)
        address = ["-h", "127.0.0.1", "-p", port]
        with running(folder / "postgres", "-D", data, "-k", "", *address, **options) as server:
            while subprocess.run([folder / "pg_isready", "-q", "-U", "bench", "-d", "postgres", *address]).returncode:
                if server.poll() is not None:
                    raise RuntimeError("PostgreSQL did not start")
                time.sleep(0.05)
            try:
                yield f"postgresql://bench@127.0.0.1:{port}/bench"
            finally:
                server.send_signal(signal.SIGINT)  # after SIGTERM alone it would wait for its clients
