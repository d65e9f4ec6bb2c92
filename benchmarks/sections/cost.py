"""What a worker process and its store use: memory, space and idle processor time."""

import asyncio
import resource
from contextlib import closing
from functools import partial
from pathlib import Path

import apsw
from redis import Redis

from benchmarks import agents
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import cpu_seconds, peak_megabytes
from benchmarks.project import finish, in_batches, project, queue, served, worker
from benchmarks.workloads import STEPS, expect, run_chain
from tests.support.model_server import ModelServer, Reply, Request


async def model_waits(system: str, scale: float) -> Figures:
    """The model's second starts when the last request arrives, so that all are held at once however slowly they go."""
    questions = [f"{n:>1000}" for n in range(round(5000 * scale))]
    everyone = asyncio.Barrier(len(questions))

    async def respond(request: Request) -> Reply:
        await everyone.wait()
        return Reply(request.user.strip(), delay=1)

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    options = f"[agents.ask_model]\nconcurrency = {len(questions)}\n"
    with ModelServer(respond) as model, project(system, options + model.toml()):
        async with worker() as (reach, pid):
            tasks = await in_batches(partial(reach.submit, agents.ask_model), questions)
            expect(await in_batches(lambda task: task.result(), tasks), [question.strip() for question in questions])
            yield Figure(f"Worker holding {len(questions):,} model calls", peak_megabytes(pid), "MB", 300)


async def backlog(system: str, scale: float) -> Figures:
    """A worker finishes the same number of controllers, with and without a long queue behind them."""

    async def peak(queued: int) -> float:
        with project(system):
            tasks = await queue(agents.controller, queued)
            async with worker() as (reach, pid):
                await finish(reach, tasks[:short:20], STEPS)
                return peak_megabytes(pid)

    short = 2000
    long = max(short, round(100_000 * scale))
    before, after = await peak(short), await peak(long)
    yield Figure(f"Worker with {long:,} queued controllers", after, "MB")
    yield Figure(f"The same against {short:,} queued", after / before, "×", 1.1)


def stored_bytes(url: str) -> int:
    """The size of the live data, without free pages, logs, compression or an allocator's rounding."""
    if url.startswith("sqlite"):
        with closing(apsw.Connection(url.removeprefix("sqlite:///"))) as database:
            names = "page_count", "freelist_count", "page_size"
            pages, free, size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
        return (pages - free) * size
    with Redis.from_url(url) as redis:
        redis.config_set("rdbcompression", "no")
        redis.save()
        return Path(redis.config_get("dir")["dir"], "dump.rdb").stat().st_size


async def copies(system: str, scale: float) -> Figures:
    size, tasks = 200_000, 20
    for agent, steps, calls in [(agents.first, 1, 1), (agents.controller, STEPS, STEPS + 1)]:
        with project(system) as url:
            async with served(system) as reach:
                for _ in range(tasks):
                    await run_chain(partial(reach.run, agent), steps=steps, size=size)
            label = f"Copies of a payload stored per message, {'a controller' if calls > 1 else 'one call'}"
            yield Figure(label, stored_bytes(url) / (tasks * calls * 2 * size), "×", 1.1)  # a request and a response


async def idle(system: str, scale: float) -> Figures:
    seconds = 7
    with project(system):
        async with worker() as (_, pid):
            await asyncio.sleep(1)
            before = cpu_seconds(pid)
            await asyncio.sleep(seconds)
            yield Figure("Idle worker, share of a core", 100 * (cpu_seconds(pid) - before) / seconds, "%", 1)
            yield Figure("Idle worker, memory", peak_megabytes(pid), "MB")


async def redis_time(system: str, scale: float) -> Figures:
    """Redis has one thread, so its processor time for a step bounds what any number of workers get from it."""

    def used() -> float:
        cpu = server.info("cpu")
        return cpu["used_cpu_sys_main_thread"] + cpu["used_cpu_user_main_thread"]

    with project(system) as url, Redis.from_url(url, protocol=2) as server:
        async with worker() as (reach, _):
            for each in agents.chain, agents.controller:
                job = partial(run_chain, partial(reach.run, each))
                for in_flight, rounds in (100, 20), (1, 500):
                    before = used()
                    for _ in range(rounds):
                        await asyncio.gather(*(job() for _ in range(in_flight)))
                    seconds = (used() - before) / (rounds * in_flight * STEPS)
                    yield Figure(f"Redis's time for a {each.name}'s step, {in_flight} in flight", seconds, "s")


PROBES = [Probe(model_waits), Probe(backlog), Probe(copies), Probe(idle), Probe(redis_time, ["redis"])]
