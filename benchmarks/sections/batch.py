"""`reach batch` on a table and on one ten times as long, against a local model server that answers at once."""

import asyncio
import csv
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import peak_megabytes, running
from benchmarks.project import REACH, project
from benchmarks.workloads import expect
from tests.support.model_server import ModelServer


def rows(count: int) -> Iterator[list[str]]:
    """About 1 kB each."""
    return ([f"Ticket {number}", "The name node does not start. " * 33] for number in range(count))


async def measure(*arguments: str) -> tuple[float, float]:
    """The seconds and the peak megabytes of a `reach batch` command."""
    began, peak = perf_counter(), 0.0
    with running(REACH, "batch", *arguments, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(IndexError):  # it has just exited
                peak = peak_megabytes(process.pid)
            await asyncio.sleep(0.02)
    expect(process.returncode, 0)
    return perf_counter() - began, peak


async def run_and_export(system: str, count: int) -> dict[str, tuple[float, float]]:
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Question", "Description"], *rows(count)])
    with ModelServer(lambda request: request.user) as model, project(system, model.toml()):
        run = await measure("run", "ask_model", "in.csv", "--name", "tickets", "--max-tokens", "1000000000")
        export = await measure("export", "tickets", "--output", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        expect(list(csv.reader(file))[1:], [[*row, "completed", row[0], ""] for row in rows(count)])
    return {"run": run, "export": export}


async def tenfold(system: str, scale: float) -> Figures:
    short = max(1, round(5000 * scale))
    small, large = await run_and_export(system, short), await run_and_export(system, short * 10)
    for command in small:
        (few_seconds, few_megabytes), (seconds, megabytes) = small[command], large[command]
        yield Figure(f"`{command}` of {short:,} rows", few_seconds, "s")
        yield Figure(f"`{command}` of {short * 10:,} rows", seconds, "s")
        yield Figure(f"`{command}`: time, {short * 10:,} against {short:,}", seconds / few_seconds, "×", 12)
        yield Figure(f"`{command}`: memory for {short * 10:,} rows", megabytes, "MB")
        yield Figure(f"`{command}`: memory, {short * 10:,} against {short:,}", megabytes / few_megabytes, "×", 1.2)


PROBES = [Probe(tenfold, timeout=600)]
