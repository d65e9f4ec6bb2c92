"""What a worker takes, in which order, and how it stops."""

import asyncio

import pytest

from reach_core import Context, UsageError, agent
from tests.support.project import until


async def test_a_worker_takes_only_what_it_has_room_for_and_serves(project):
    started, go = [], asyncio.Event()

    @agent(concurrency=2)
    async def mine(n: int) -> None:
        started.append(n)
        await go.wait()

    other = agent(name="other")(lambda: None)
    async with project.open(mine) as reach:
        tasks = [await reach.submit(mine, n) for n in range(5)]
        await reach.submit(other)
        await until(lambda: len(started) == 2)
        backlogs = [(each.agent, each.ready, each.pending) for each in await reach.overview.backlogs()]
        assert backlogs == [("mine", 3, 2), ("other", 1, 0)]
        go.set()
        await asyncio.gather(*(task.result() for task in tasks))
    assert started == [0, 1, 2, 3, 4]


async def test_high_goes_first_and_low_does_not_starve(project):
    order = []

    @agent(concurrency=1)
    async def note(lane: str) -> None:
        order.append(lane)

    async with project.open() as client:
        for lane in ["low"] * 20 + ["normal"] * 20 + ["high"] * 60:
            await client.submit(note, lane, priority=lane)
    async with project.open(note):
        await until(lambda: len(order) == 100)
    assert order[:8] == ["high"] * 8
    assert order[:50].count("high") >= 40
    assert {"normal", "low"} <= set(order[:50])


async def test_children_go_before_new_tasks(project):
    order = []

    @agent(concurrency=1)
    async def node(ctx: Context, name: str) -> None:
        order.append(name)
        if name != "child":
            await ctx.call(node, "child")

    async with project.open() as client:
        for name in "abc":
            await client.submit(node, name)
    async with project.open(node):
        await until(lambda: len(order) == 6)
    assert order == ["a", "child", "b", "child", "c", "child"]


async def test_queued_controllers_stay_in_the_store_while_their_children_are_behind(project):
    started = []

    @agent(concurrency=1)
    async def child() -> None:
        await asyncio.Event().wait()

    @agent
    async def controller(ctx: Context) -> None:
        started.append(1)
        await ctx.call(child)

    async with project.open() as client:
        await asyncio.gather(*(client.submit(controller) for _ in range(1000)))
    prompt = agent(name="prompt")(lambda: None)
    async with project.open(child, controller, prompt, worker={"drain": 0}) as reach:
        await until(lambda: len(started) >= 100)
        for _ in range(50):  # each is a round trip, in which the worker could take a hundred more
            await reach.run(prompt)
    assert len(started) <= 300


async def test_stopping_lets_quick_calls_finish_and_hands_back_the_rest_without_using_an_attempt(project):
    attempts = []

    @agent
    async def work(ctx: Context, seconds: float) -> None:
        attempts.append(ctx.attempt)
        await asyncio.sleep(seconds if len(attempts) <= 2 else 0)

    async with project.open() as client:
        quick, slow = await client.submit(work, 0.1), await client.submit(work, 60)
        async with project.open(work, worker={"drain": 1}):
            await until(lambda: len(attempts) == 2)
        assert [(await task.status()).state for task in (quick, slow)] == ["completed", "suspended"]
        assert await client.overview.workers() == []
        async with project.open(work):
            await slow.result()
    assert attempts == [1, 1, 1]


async def test_finished_tasks_are_forgotten_and_unfinished_ones_never(project):
    child, unserved = agent(name="child")(lambda: 1), agent(name="unserved")(lambda: 1)

    @agent
    async def parent(ctx: Context) -> int:
        return await ctx.call(child)

    async with project.open(child, parent) as reach:
        waiting = await reach.submit(unserved)
        await reach.run(parent, key="once")
    async with project.open(child, parent, retention=0.1) as reach:

        async def only_the_unfinished_is_left():
            return [status.task_id for status in await reach.tasks()] == [waiting.id]

        await until(only_the_unfinished_is_left)
        assert [call.agent for call in await reach.messages()] == ["unserved"]
        assert await reach.find("parent", "once") is None


async def test_the_cap_on_finished_tasks_keeps_the_newest(project):
    echo = agent(name="echo")(lambda n: n)
    async with project.open(echo) as reach:
        for n in range(5):
            await reach.run(echo, n, key=str(n))
    async with project.open(echo, max_finished_tasks=2) as reach:

        async def capped():
            return [status.key for status in await reach.tasks()] == ["4", "3"]

        await until(capped)
        assert (await reach.overview.finished_tasks())["completed"] == 2


async def test_a_lane_keeps_to_its_own_concurrency(project):
    started = []

    @agent
    async def busy(lane: str) -> None:
        started.append(lane)
        await asyncio.Event().wait()

    async with project.open(busy, lanes={"low": {"concurrency": 2}}, worker={"drain": 0}) as reach:
        await asyncio.gather(*(reach.submit(busy, lane, priority=lane) for lane in ["low", "normal"] * 5))
        await until(lambda: len(started) == 7)
        backlogs = [(each.lane, each.ready, each.pending) for each in await reach.overview.backlogs()]
    assert backlogs == [("low", 3, 2), ("normal", 0, 5)]


async def test_a_closed_reach_says_so_instead_of_hanging(project):
    async with project.open() as reach:
        task = await reach.submit(agent(name="unserved")(lambda: 1))
        waiting = asyncio.create_task(task.result())
        await task.status()
    with pytest.raises(UsageError, match="closed while"):
        await waiting
    with pytest.raises(UsageError, match="not open"):
        await task.result()
