"""High tasks, one at a time, for as long as a backlog of low ones for the same agent takes to drain."""

import asyncio
from functools import partial
from statistics import median, quantiles

from benchmarks import agents
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.project import finish, project, queue, served
from benchmarks.sections.speed import OURS
from benchmarks.workloads import elapsed, run_chain

PAUSE = 0.01


async def flood(system: str, scale: float) -> Figures:
    with project(system):
        low = await queue(agents.first, round(50_000 * scale), priority="low")
        async with served(system) as reach:
            high = partial(run_chain, partial(reach.run, agents.first, priority="high"), steps=1)
            drained = asyncio.create_task(finish(reach, low[-1:], steps=1))
            samples = []
            while not drained.done():
                # A task that is due while the event loop is busy has begun to wait, so a late wake-up counts.
                samples.append(await elapsed(partial(asyncio.sleep, PAUSE)) - PAUSE + await elapsed(high))
            await drained
            await finish(reach, low[::100], steps=1)
    if len(samples) < 10:
        raise RuntimeError(f"only {len(samples)} high tasks ran before the flood drained: raise --scale")
    yield Figure(f"Under {len(low):,} low tasks, p95", quantiles(samples, n=20, method="inclusive")[-1], "s", 0.05)
    yield Figure("The same, p50", median(samples), "s")
    yield Figure("The same, slowest", max(samples), "s")
    yield Figure("High tasks timed", len(samples), "")


PROBES = [Probe(flood, [*OURS])]
