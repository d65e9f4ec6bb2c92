"""Waiting holds no slot, stays in memory while there is room, and loses no timer when there is not."""

import asyncio
import threading
from contextlib import suppress

import anyio
import pytest

from reach_core import Context, agent
from reach_core.extend import Host
from tests.support.project import until


async def held_calls(reach):
    return sum(queue.held for queue in await Host(reach).store.queues())


async def test_a_pool_of_tasks_on_a_queue_holds_no_slot_while_its_children_run(project):
    @agent(concurrency=1)
    async def crawl(ctx: Context, depth: int) -> int:
        queue, counts = asyncio.Queue(), []
        for _ in range(3 if depth else 0):
            queue.put_nowait(depth - 1)

        async def work():
            while True:
                counts.append(await ctx.call(crawl, await queue.get()))
                queue.task_done()

        pool = [asyncio.create_task(work()) for _ in range(2)]
        await queue.join()
        for task in pool:
            task.cancel()
        return 1 + sum(counts)

    async with project.open(crawl) as reach:
        assert await reach.run(crawl, 2) == 13


async def with_anyio(question):
    with anyio.move_on_after(0.3):
        await question


async def with_a_sleeping_task(question):
    await asyncio.wait(map(asyncio.create_task, (question, asyncio.sleep(0.3))), return_when=asyncio.FIRST_COMPLETED)


async def with_wait_for(question):
    with suppress(TimeoutError):
        await asyncio.wait_for(question, 0.3)


@pytest.mark.parametrize("limited", [with_anyio, with_a_sleeping_task, with_wait_for])
@pytest.mark.parametrize("max_waiting", [1000, 1])
async def test_a_timer_of_the_agent_s_own_rings_however_little_room_there_is(project, limited, max_waiting):
    @agent
    async def approve(ctx: Context) -> str:
        await limited(ctx.ask("Go on?"))
        return "timed out"

    async with project.open(approve, worker={"max_waiting": max_waiting}) as reach:
        tasks = [await reach.submit(approve) for _ in range(2)]
        assert [await task.result(wait_for_review=True) for task in tasks] == ["timed out"] * 2


async def test_a_timer_of_the_agent_s_own_starts_again_on_the_next_worker(project):
    @agent
    async def approve(ctx: Context) -> str:
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.ask("Go on?"), approve.seconds)
        return "timed out"

    approve.seconds = 3000
    async with project.open(approve) as reach:
        task = await reach.submit(approve)
        await until(reach.review.list)
    approve.seconds = 0.1
    async with project.open(approve) as reach:
        assert await reach.task(task.id).result(wait_for_review=True) == "timed out"


async def test_calls_past_max_waiting_are_unloaded_also_after_a_caught_exception(project, done):
    def look_up() -> None:
        raise KeyError

    @agent
    async def remind(ctx: Context) -> None:
        with suppress(KeyError):
            await ctx.step(look_up)
        done.append(1)
        await ctx.sleep(86_400)

    async with project.open(remind, worker={"max_waiting": 3}) as reach:
        await asyncio.gather(*(reach.submit(remind) for _ in range(10)))

        async def three_are_left():
            return len(done) == 10 and await held_calls(reach) == 3

        await until(three_are_left)

        async def none_is_a_backlog():  # or people would be told that the agent has stalled
            return await reach.overview.backlogs() == []

        await until(none_is_a_backlog)


async def test_a_long_loop_does_not_replay_at_each_wake(project, done, answer):
    @agent
    async def chat(ctx: Context) -> None:
        done.append("start")
        for turn in range(3):
            await ctx.ask(f"Turn {turn}?", output=bool)

    async with project.open(chat) as reach:
        task = await reach.submit(chat)
        for _ in range(3):

            async def is_seen_to_wait():
                return (await reach.call(task.id)).call.state == "suspended"

            await until(is_seen_to_wait)
            await answer(reach)
        await task.result()
    assert done == ["start"]


async def test_threads_that_wait_stop_new_tasks_but_not_children(project):
    go, threads = asyncio.Event(), []

    @agent
    async def leaf() -> None:
        await go.wait()

    @agent(concurrency=1)
    def blocking(ctx: Context, depth: int) -> None:
        threads.append((depth, threading.current_thread()))
        ctx.block_on(ctx.call(blocking, 0) if depth else ctx.call(leaf))

    async with project.open(leaf, blocking, worker={"max_waiting": 2}) as reach:
        tasks = [await reach.submit(blocking, 1) for _ in range(10)]
        await until(lambda: len(threads) >= 4)
        backlog = {each.agent: each.ready for each in await reach.overview.backlogs()}
        go.set()
        await asyncio.gather(*(task.result() for task in tasks))
    assert backlog["blocking"] >= 7
    assert len({thread for _, thread in threads}) <= 8


async def test_a_task_that_first_uses_ctx_after_its_call_has_ended_is_cancelled_with_its_maker(sqlite_project):
    ended, made = asyncio.Event(), []

    @agent
    async def hasty(ctx: Context) -> None:
        async def work(queue):
            await ended.wait()
            await queue.put(await ctx.now())

        async def pool():
            queue = asyncio.Queue()
            async with asyncio.TaskGroup() as group:
                group.create_task(work(queue))
                await queue.get()

        made.append(asyncio.create_task(pool()))

    async with sqlite_project.open(hasty) as reach:
        await reach.run(hasty)
        ended.set()
        await until(made[0].cancelled)
