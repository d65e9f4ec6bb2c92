"""A probe is one measurement: an async generator of figures, run in a fresh process and an empty folder."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from benchmarks import peers
from benchmarks.processes import ROOT

STORES = ("sqlite", "redis")

# Settings in the caller's environment could point a system at a real server, or turn its telemetry on.
_FOREIGN = ("REACH_", "CELERY_", "DBOS_", "LANGCHAIN_", "LANGSMITH_", "OTEL_", "OPENAI_", "ANTHROPIC_", "PG")


class Figure(NamedTuple):
    label: str
    value: float
    unit: str
    limit: float | None = None
    """The target, where there is one: the most that the value may be."""


Figures = AsyncIterator[Figure]


class ProbeFailed(Exception):
    """Carries the end of the probe's output."""


class Probe(NamedTuple):
    measure: Callable[[str, float], Figures]
    """Takes the system's name and the scale of the largest workloads."""
    systems: Sequence[str] = STORES
    rounds: int = 1
    """Unless `--rounds` is given. Most probes take their own medians, or measure what hardly varies."""
    timeout: float = 90

    @property
    def name(self) -> str:
        return f"{self.measure.__module__.rpartition('.')[2]}.{self.measure.__name__}"

    def run(self, system: str, scale: float) -> list[Figure]:
        python = peers.PYTHON if system in peers.PEERS else sys.executable
        with tempfile.TemporaryDirectory(prefix="reach-bench-") as folder, tempfile.TemporaryFile("w+") as log:
            Path(folder).chmod(0o711)  # PostgreSQL may run as another user
            environment = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
            environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start would compile every module
            process = subprocess.Popen(
                [python, "-m", __name__, self.name, system, str(scale)],
                cwd=folder,
                env=environment | {"PYTHONPATH": str(ROOT), "TMPDIR": folder},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                problem = process.wait(self.timeout) and f"exit status {process.returncode}"
            except subprocess.TimeoutExpired:
                problem = f"not done in {self.timeout} s"
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with any servers and workers that it left
                process.wait()
            if problem:
                log.seek(0)
                raise ProbeFailed(f"{problem}\n{log.read()[-3000:]}")
            return [Figure(*row) for row in json.loads(Path(folder, "figures.json").read_text())]


async def _main(name: str, system: str, scale: str) -> None:
    section, _, function = name.partition(".")
    measure = getattr(import_module(f"benchmarks.sections.{section}"), function)
    Path("figures.json").write_text(json.dumps([figure async for figure in measure(system, float(scale))]))


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
