"""`reach batch` and `reach eval` on a job and on one ten times as large, against a local model that answers at once."""

import asyncio
import csv
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import cpu_seconds, peak_megabytes, running
from benchmarks.project import REACH, project
from benchmarks.workloads import expect
from tests.support.model_server import ModelServer

RUN = ("batch", "run", "ask_model", "in.csv", "--name", "tickets", "--max-tokens", "1000000000")
PRINTED = Path("stdout")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def rows(count: int) -> Iterator[list[str]]:
    """About 1 kB each."""
    return ([f"Ticket {number}", " ".join(["The name node does not start."] * 33)] for number in range(count))


def write_input(count: int) -> None:
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Question", "Description"], *rows(count)])


async def measure(*arguments: str) -> Cost:
    """Run a `reach` command, which must succeed."""
    began, cpu, peak = perf_counter(), 0.0, 0.0
    with PRINTED.open("wb") as stdout, running(REACH, *arguments, stdout=stdout) as process:
        while process.poll() is None:
            with suppress(IndexError):  # it has just exited
                cpu, peak = cpu_seconds(process.pid), peak_megabytes(process.pid)
            await asyncio.sleep(0.02)
    expect(process.returncode, 0)
    return Cost(perf_counter() - began, cpu, peak)


def compare(command: str, unit: str, count: int, small: Cost, large: Cost, most_memory: float) -> Iterator[Figure]:
    """`large` is the cost of ten times the `count`, and may take `most_memory` times the memory."""
    for size, cost in (count, small), (count * 10, large):
        yield Figure(f"`{command}` of {size:,} {unit}: time", cost.seconds, "s")
        yield Figure(f"`{command}` of {size:,} {unit}: processor time", cost.cpu_seconds, "s")
        yield Figure(f"`{command}` of {size:,} {unit}: peak memory", cost.megabytes, "MB")
    against = f"{count * 10:,} against {count:,}"
    yield Figure(f"`{command}`: time, {against}", large.seconds / small.seconds, "×", 12)
    yield Figure(f"`{command}`: memory, {against}", large.megabytes / small.megabytes, "×", most_memory)


async def run_and_export(system: str, count: int) -> dict[str, Cost]:
    write_input(count)
    with ModelServer(lambda request: request.user) as model, project(system, model.toml()):
        run = await measure(*RUN)
        export = await measure("batch", "export", "tickets", "--output", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        expect(list(csv.reader(file))[1:], [[*row, "completed", row[0], ""] for row in rows(count)])
    return {"batch run": run, "batch export": export}


async def tenfold(system: str, scale: float) -> Figures:
    count = max(1, round(5000 * scale))
    small, large = await run_and_export(system, count), await run_and_export(system, count * 10)
    for command in small:
        for figure in compare(command, "rows", count, small[command], large[command], most_memory=1.2):
            yield figure


async def evaluation(system: str, scale: float) -> Figures:
    """Both samples come from the same recorded calls. The report holds every case, so its memory grows with them."""
    count, costs = max(1, round(200 * scale)), []
    write_input(count * 10)
    with ModelServer(lambda request: request.user) as model, project(system, model.toml()):
        await measure(*RUN)
        model.respond = lambda request: request.user.upper()
        for size in count, count * 10:
            costs.append(await measure("eval", "ask_model", "--sample", str(size), "--html", "page.html", "--json"))
            found = {
                case["input"]: (case["before"], case["after"]) for case in json.loads(PRINTED.read_text())["cases"]
            }
            expect((len(found), found), (size, {text: (text, text.upper()) for text in found}))
    for figure in compare("eval", "cases", count, costs[0], costs[1], most_memory=2):
        yield figure


PROBES = [Probe(tenfold, timeout=900), Probe(evaluation, timeout=300)]
