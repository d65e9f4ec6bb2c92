"""What tasks cost while they wait for a signal or for their turn, and how soon they go on."""

import asyncio
from random import Random
from statistics import median, quantiles
from time import perf_counter

from benchmarks import agents
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import cpu_seconds, peak_megabytes
from benchmarks.project import in_batches, project, worker
from benchmarks.workloads import expect
from reach_core import Reach, Task

_IDLE_FOR = 20


async def until_all_wait(reach: Reach) -> None:
    while any(queue.ready for queue in await reach.overview.backlogs()):
        await asyncio.sleep(0.5)
    await asyncio.sleep(3)


async def wake(task: Task[int]) -> float:
    """From the sending of a signal to the task's result, in another process than the worker."""
    start = perf_counter()
    await task.send("go", 7)
    expect(await task.result(), 7)
    return perf_counter() - start


async def signals(system: str, scale: float) -> Figures:
    few, many = 2000, max(4000, int(100_000 * scale))
    with project(system):
        async with worker() as (reach, pid):
            tasks = await in_batches(lambda _: reach.submit(agents.listener), range(few))
            await until_all_wait(reach)
            before = peak_megabytes(pid)
            tasks += await in_batches(lambda _: reach.submit(agents.listener), range(many - few))
            await until_all_wait(reach)
            yield Figure(f"A worker's peak memory with {few:,} waiting", before, "MB")
            yield Figure(f"With {many:,} waiting", peak_megabytes(pid), "MB", before)
            used = cpu_seconds(pid)
            await asyncio.sleep(_IDLE_FOR)
            yield Figure("Its use of a core meanwhile", 100 * (cpu_seconds(pid) - used) / _IDLE_FOR, "%")
            times = []
            for task in Random(1).sample(tasks, 200):
                await asyncio.sleep(0.05)
                times.append(await wake(task))
            yield Figure("From a signal to the result, p50", median(times), "s")
            yield Figure("From a signal to the result, p95", quantiles(times, n=20)[-1], "s", 0.05)


async def sessions(system: str, scale: float) -> Figures:
    async def turn(reach: Reach) -> float:
        times = []
        for number in range(200):
            start = perf_counter()
            expect(await reach.run(agents.same, number, session="other"), number)
            times.append(perf_counter() - start)
        return median(times)

    with project(system):
        async with worker() as (reach, _):
            alone = await turn(reach)
            first = await reach.submit(agents.listener, session="long")
            line = await in_batches(lambda n: reach.submit(agents.same, n, session="long"), range(1000))
            beside = await turn(reach)
            yield Figure("A session's turn, p50", alone, "s")
            yield Figure("Beside a session with 1,000 in line", beside, "s", 1.2 * alone)
            start = perf_counter()
            await wake(first)
            expect(await line[-1].result(), 999)
            yield Figure("Those 1,000, one after another", perf_counter() - start, "s")


PROBES = [Probe(signals, timeout=400), Probe(sessions)]
