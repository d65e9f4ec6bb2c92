"""How quickly the command line answers, with every plugin installed."""

import json
import subprocess
import sys
from functools import partial

from benchmarks import agents
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import output
from benchmarks.project import REACH, project, served
from benchmarks.workloads import alternate, elapsed, expect, p50, payload

HEAVY = {"pydantic", "openai", "anthropic", "redis", "fastapi", "opentelemetry", "prometheus_client"}


async def help(system: str, scale: float) -> Figures:
    with project(system):
        command = [sys.executable, "-X", "importtime", REACH, "--help"]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
        expect("reach_core" in imported, True)
        yield Figure("`reach --help`: imports of pydantic or an SDK", len(imported & HEAVY), "", 0)
        yield Figure("`reach --help`", await p50(partial(output, REACH, "--help")), "s")


async def status(system: str, scale: float) -> Figures:
    """`import pydantic` defers nearly all of pydantic until a model is defined, so both readings are shown."""

    async def ask() -> None:
        expect(json.loads(await output(REACH, "status", task.id, "--json"))["state"], "completed")

    bare = f"import pydantic, structlog, {'apsw' if system == 'sqlite' else 'redis.asyncio'}"
    loaded = f"{bare}\nclass Model(pydantic.BaseModel): field: int"
    jobs = [ask, *(partial(output, sys.executable, "-c", code) for code in (bare, loaded))]
    with project(system):
        async with served(system) as reach:
            task = await reach.submit(agents.chain, payload())
            await task.result()
        ours, *imports = await alternate(*(partial(elapsed, job) for job in jobs), turns=5)
    yield Figure("`reach status`", ours, "s")
    yield Figure("The same against importing pydantic, structlog and the store's client", ours / imports[0], "×", 1.5)
    yield Figure("The same against those imports and defining one model", ours / imports[1], "×")


PROBES = [Probe(help), Probe(status)]
