"""Neither the store nor a worker keeps anything of work that is past."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

import pytest
import redis

from reach_core import CallFailed, Context, Failure, NeedsReview, agent, pipeline
from tests.faults.sizes import report, size
from tests.support.model_server import ModelServer
from tests.support.project import Project, until
from tests.support.redis_server import RedisServer
from tests.support.sqlite import open_sqlite

STANDING = re.compile(r"agents|versions|workers|totals|secrets|counters:.*|(:index:)?periods|:(leases|receipts|format)")
"""What a store holds however few tasks it has. Statistics go too, but a whole period at a time."""


@pytest.fixture(params=["sqlite", "redis"])
def project(request, tmp_path):
    """With a Redis of its own, whose memory is this project's alone."""
    if request.param == "sqlite":
        with Project(tmp_path) as project:
            yield project
    else:
        with RedisServer(tmp_path / "redis") as server, Project(tmp_path, storage=server.url) as project:
            yield project


def names_of_tasks(project):
    """Every record, index and queued key beyond the standing ones."""
    if storage := project.settings.get("storage"):
        with redis.Redis.from_url(storage, decode_responses=True, protocol=2) as admin:
            names = [key.removeprefix("{reach}:") for key in admin.scan_iter(count=10_000)]
    else:
        query = "SELECT key FROM records UNION SELECT name FROM members UNION SELECT key FROM items"
        with open_sqlite(project.folder / ".reach/reach.db") as database:
            names = [name for (name,) in database.execute(query)]
    return [name for name in names if not STANDING.fullmatch(name)]


@agent(ttl_seconds=3600)
async def leaf(text: str) -> str:
    if text == "fail":
        raise Failure("as planned")
    return text


@agent(retries=0, ttl_seconds=3600)
async def broken() -> None:
    raise ConnectionError("as planned")


@agent
async def tree(ctx: Context, text: str) -> int:
    await ctx.step(len, text)
    return len(await ctx.gather(*(ctx.call(leaf, text) for _ in range(9)), timeout=3600))


@agent
async def asker(ctx: Context) -> None:
    await ctx.gather(ctx.ask("Well?"), ctx.sleep(3600))


@agent(max_tokens_per_task=1)
async def spender(ctx: Context) -> None:
    for prompt in "ab":
        await ctx.complete("", prompt)


chain = pipeline("chain", leaf, tree)


async def end_tasks_in_every_way(reach):
    with suppress(CallFailed):
        await reach.run(tree, "fail")
    task = await reach.submit(chain, "x", key="keyed")
    await task.result()
    await reach.review.rollback(task.id, payload="y")
    await task.result()
    for parked in (broken, asker, spender):
        task = await reach.submit(parked)
        with pytest.raises(NeedsReview):
            await task.result()
        if parked is broken:
            await reach.review.retry(task.id)
        await task.cancel()


@pytest.mark.timeout(size(short=120, full=900))
async def test_after_retention_the_store_is_back_to_its_starting_size(project):
    trees, agents = size(short=200, full=10_000), (leaf, broken, tree, asker, spender, chain)
    with ModelServer() as provider:
        project.configure(models={"default": provider.settings()}, log_level="error")
        async with project.open(*agents) as reach:

            async def used():
                return (await reach.overview.health()).used_bytes

            await reach.run(tree, "to load the scripts")
            start = await used()
            await end_tasks_in_every_way(reach)
            for _ in range(trees // 200):
                await asyncio.gather(*(reach.run(tree, "x" * 1000) for _ in range(200)))
            peak = await used()

    async with project.open(leaf, retention=0.2) as reach:

        async def all_are_deleted():
            return not await reach.messages(limit=1)

        await until(all_are_deleted, within=size(short=60, full=600))
        with suppress(AssertionError):  # the next line says what is left
            await until(lambda: not names_of_tasks(project), within=30)
        assert names_of_tasks(project) == []

        async def has_shrunk():
            return await used() < start + max(1_000_000, (peak - start) / 100)

        await until(has_shrunk, within=60)
        await asyncio.sleep(size(short=0, full=10))
        report("retention", calls=trees * 10, start_mb=start / 1e6, peak_mb=peak / 1e6, end_mb=await used() / 1e6)
    assert peak > start + 4_000_000


APP = """
    import gc, sys
    from reach_core import Context, Failure, agent

    @agent
    async def part(n: int) -> int:
        if n == 7:
            raise Failure("as planned")
        return n

    @agent
    def plain_part(n: int) -> int:
        return n

    @agent
    async def whole(ctx: Context) -> None:
        await ctx.step(abs, 1)
        await ctx.gather(*(ctx.call(part if n else plain_part, n) for n in range(9)), return_exceptions=True)

    @agent
    async def blocks_in_use() -> int:
        gc.collect()
        return sys.getallocatedblocks()
"""


@pytest.mark.timeout(size(short=120, full=1800))
async def test_a_worker_s_memory_is_flat(project):
    calls, rounds = size(short=(10_000, 5), full=(500_000, 10))
    project.app(APP)
    project.configure(log_level="error", max_finished_tasks=1000)
    worker = project.start("worker", *(f"--agent={name}" for name in ("part", "plain_part", "whole", "blocks_in_use")))
    blocks, resident = [], []
    async with project.open() as client:

        async def retention_has_caught_up():  # or its work in hand would be counted
            return sum((await client.overview.finished_tasks()).values()) <= 1010

        for _ in range(rounds):
            for _ in range(calls // rounds // 1000):
                await asyncio.gather(*(client.run("whole") for _ in range(100)))
            await until(retention_has_caught_up, within=120)
            blocks.append(await client.run("blocks_in_use"))
            status = Path(f"/proc/{worker.pid}/status").read_text()
            resident.append(round(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1000))
    report("a worker's memory", calls=calls, resident_mb=resident, blocks=blocks)
    kept_per_call = (blocks[-1] - blocks[1]) / (calls / rounds * (rounds - 2))
    assert kept_per_call < size(short=0.5, full=0.05)
