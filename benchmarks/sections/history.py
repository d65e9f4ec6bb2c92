"""A store that holds a million finished calls in 100,000 tasks, all put there by running them.

Filling it is the slow part, so one probe takes every figure that needs it.
"""

import json
from functools import partial

from benchmarks import agents
from benchmarks.console import console
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import output
from benchmarks.project import REACH, in_batches, project, served
from benchmarks.sections.growth import slowdown
from benchmarks.servers import store
from benchmarks.workloads import elapsed, expect, p50, payload, run_chain
from reach_core import Reach, pipeline

CALLS_A_TASK = 10


async def full_store(system: str, scale: float) -> Figures:
    async def stats() -> None:
        expect(agents.first.name in json.dumps(json.loads(await output(REACH, "stats", "--json"))), True)

    async def task_list() -> None:
        expect(newest.id in (await http.get("/tasks")).raise_for_status().text, True)

    tasks = round(100_000 * scale)
    calls = f"{tasks * CALLS_A_TASK:,} stored calls"
    long = pipeline("long", *(agents.steps * CALLS_A_TASK)[:CALLS_A_TASK])
    with project(system) as full, store(system) as empty:
        async with Reach(agents=[*agents.steps, long]) as reach:
            one = partial(run_chain, partial(reach.run, long), steps=CALLS_A_TASK, size=10)
            seconds = await elapsed(partial(in_batches, lambda _: one(), range(tasks)))
        yield Figure("Filling the store", tasks * CALLS_A_TASK / seconds, "steps/s")
        for figure in await slowdown(
            calls, *(partial(Reach, agents=agents.AGENTS, storage=url) for url in (empty, full))
        ):
            yield figure
        yield Figure(f"`reach stats` over {calls}", await p50(stats), "s", 1)
        async with served(system) as reach, console() as http:
            newest = await reach.submit(agents.first, payload())
            yield Figure(f"The console's list of {tasks:,} tasks", await p50(task_list, 0.3), "s", 1)


async def wide_trace(system: str, scale: float) -> Figures:
    async def page() -> None:
        expect(agents.first.name in (await http.get(f"/tasks/{task.id}")).raise_for_status().text, True)

    async def command() -> None:
        expect(len(json.loads(await output(REACH, "trace", task.id, "--json"))["calls"]), width + 1)

    width = 10_000
    with project(system):
        async with served(system) as reach:
            task = await reach.submit(agents.fan_out, (payload(), width))
            await task.result()
        yield Figure(f"`reach trace --json` of {width:,} calls", await elapsed(command), "s")
        yield Figure(f"`reach trace` of {width:,} calls", await elapsed(partial(output, REACH, "trace", task.id)), "s")
        async with console() as http:
            yield Figure(f"The console's trace of {width:,} calls", await p50(page, 0.3), "s", 1)


PROBES = [Probe(full_store, timeout=900), Probe(wide_trace)]
