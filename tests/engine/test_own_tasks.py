"""A worker that serves only some tasks: `reach.serve(agents, tasks=...)`."""

import asyncio

import pytest

from reach_core import Context, NeedsReview, agent
from tests.support.project import until, until_state


@agent(concurrency=1)
async def double(number: int) -> int:
    return 2 * number


@agent
async def total(ctx: Context, numbers: list[int]) -> int:
    return sum(await ctx.gather(*(ctx.call("double", number) for number in numbers)))


async def test_other_tasks_their_children_and_their_resumed_calls_stay_for_any_worker(project):
    project.configure(worker={"max_waiting": 0})
    async with project.open(double):
        pass  # publishes it
    async with project.open(total) as reach:
        has_children = await reach.submit(total, [1, 2])
        await until_state(has_children, "dispatched", "double")
        resumed = await reach.submit(total, [3])
        await until_state(resumed, "dispatched", "double")
    async with project.open() as reach:
        await reach.serve([double], tasks=[resumed.id])
        await until_state(reach.task(resumed.id), "completed", "double")
        new = await reach.submit(total, [4])

    async with project.open() as client, project.open() as reach:
        others = [client.task(task.id) for task in (has_children, resumed, new)]
        before = [(await task.trace()).calls for task in others]
        await reach.serve([total, double], tasks=[])
        assert await reach.run(total, list(range(50)), timeout=30) == 2450
        assert [(await task.trace()).calls for task in others] == before
        assert "no live worker serves" in (await others[-1].status()).reason
        await client.serve([total, double])
        assert [await task.result(30) for task in others] == [6, 6, 8]


async def test_a_key_gives_it_the_earlier_task(project):
    async with project.open() as reach:
        await reach.submit(double, 4, key="monday")
        await reach.serve([double], tasks=[])
        assert await reach.run(double, 4, key="monday", timeout=30) == 8


async def test_it_goes_on_after_another_worker_has_had_the_task(project):
    @agent
    async def relay(ctx: Context, number: int) -> int:
        return await ctx.call("total", [number, number])

    async with project.open(total), project.open() as reach:
        await reach.serve([relay, double], tasks=[])
        assert await reach.run(relay, 5, timeout=30) == 20


async def test_unloaded_calls_come_back_after_retries_sleeps_and_timers_of_their_own(project):
    project.configure(worker={"max_waiting": 0}, defaults={"backoff": 0.2})
    failed = set()

    @agent
    async def restless(ctx: Context, number: int) -> int:
        if number not in failed:
            failed.add(number)
            raise ConnectionError("not yet")
        await ctx.sleep(0.2)
        timer = asyncio.create_task(asyncio.sleep(0.2))
        await ctx.sleep(0.3)
        await timer
        return number

    async with project.open() as reach:
        await reach.serve([restless], tasks=[])
        assert await asyncio.gather(*(reach.run(restless, n, timeout=30) for n in range(3))) == [0, 1, 2]


async def test_a_queued_call_expires_and_its_status_knows_who_serves_it(project):
    go = asyncio.Event()

    @agent(concurrency=1, ttl_seconds=0.5)
    async def slow() -> None:
        await go.wait()

    async with project.open() as reach, project.open() as client:
        await reach.serve([slow], tasks=[])
        first, second = await reach.submit(slow), await reach.submit(slow)
        with pytest.raises(NeedsReview, match="ttl_seconds"):
            await second.result(30)

        async def is_served():
            return (await client.task(first.id).status()).reason == ""

        await until(is_served)
        assert ("slow", "normal") in await client.overview.served(first.id)
        assert not await client.overview.served()
        go.set()


async def test_it_reloads_only_its_own_unloaded_calls(project):
    started = []

    @agent
    async def timed(ctx: Context, name: str) -> None:
        started.append(name)
        async with asyncio.timeout(3600):  # a timer of its own, so it is loaded again as soon as there is room
            await ctx.sleep(1000)

    async with project.open(timed) as reach:
        tasks = [await reach.submit(timed, name) for name in ("other", "own")]
        for task in tasks:
            await until_state(task, "suspended")
    async with project.open() as reach:
        await reach.serve([timed], tasks=[tasks[1].id])
        await until(lambda: len(started) > 2)
        assert started[2:] == ["own"]
        assert sum(backlog.ready for backlog in await reach.overview.backlogs()) == 0
