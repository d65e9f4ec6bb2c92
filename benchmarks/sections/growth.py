"""Ten times the work should take about ten times as long, and a hop should not notice what else is there."""

from collections.abc import Callable
from functools import partial

from benchmarks import agents
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.project import project, served, start
from benchmarks.servers import store
from benchmarks.workloads import STEPS, Job, alternate, elapsed, p50, rate, run_chain, run_fan_out
from reach_core import Reach, agent


async def tenfold(label: str, job: Callable[[int], Job], size: int) -> list[Figure]:
    await job(size)()
    small, large = await alternate(partial(p50, job(size), 0.3), partial(elapsed, job(size * 10)))
    return [
        Figure(f"{label} {size:,}", small, "s"),
        Figure(f"{label} {size * 10:,}", large, "s"),
        Figure(f"{label} {size * 10:,} against {size:,}", large / small, "×", 12),
    ]


async def slowdown(label: str, plain: Callable[[], Reach], burdened: Callable[[], Reach]) -> list[Figure]:
    """Compare the time of a hop in two runtimes, alone and under load."""

    async def hop(runtime: Callable[[], Reach], loaded: bool) -> float:
        async with runtime() as reach:
            job = partial(run_chain, partial(reach.run, agents.chain))
            return (1 / await rate(job, 0.5) if loaded else await p50(job, 0.25)) / STEPS

    figures = []
    for how, loaded in [("alone", False), ("100 in flight", True)]:
        before, after = await alternate(partial(hop, plain, loaded), partial(hop, burdened, loaded))
        figures.append(Figure(f"A hop with {label} against one without, {how}", after / before, "×", 1.2))
    return figures


async def fan_out(system: str, scale: float) -> Figures:
    async with start(system) as reach:
        for figure in await tenfold("Fan-out of", lambda width: partial(run_fan_out, reach.fan_out, width), 1000):
            yield figure


async def in_turn(system: str, scale: float) -> Figures:
    def job(calls: int) -> Job:
        return partial(run_chain, lambda value: reach.run(agents.in_turn, (value, calls)), steps=calls)

    with project(system):
        async with served(system) as reach:
            for figure in await tenfold("Calls in turn:", job, 100):
                yield figure


async def many_agents(system: str, scale: float) -> Figures:
    few = [*agents.steps, agents.chain]
    many = few + [agent(name=f"other{n}")(agents.async_hop) for n in range(100 - len(few))]
    with store(system) as plain, store(system) as crowded:
        async with Reach(agents=many, storage=crowded) as reach:
            for each in many[len(few) :]:  # a queue that has been used may cost more than one that never was
                await run_chain(partial(reach.run, each), steps=1)
        runtimes = partial(Reach, agents=few, storage=plain), partial(Reach, agents=many, storage=crowded)
        for figure in await slowdown("100 agents", *runtimes):
            yield figure


PROBES = [Probe(fan_out), Probe(in_turn), Probe(many_agents)]
