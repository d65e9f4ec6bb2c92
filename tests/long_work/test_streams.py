"""`ctx.emit` and `task.stream`."""

import asyncio
import time
from itertools import count

import pytest

from reach_core import CallFailed, Context, Failure, UsageError, agent
from reach_core.protocol import keys
from reach_core.testing import Sandbox
from tests.support.project import until


async def read(task, after=None):
    return [event async for event in task.stream(after=after)]


async def emitted(task):
    return [event.data for event in await read(task) if event.kind == "emit"]


@agent
async def stages(ctx: Context) -> str:
    ctx.emit({"stage": 1})
    await ctx.receive("go")
    ctx.emit({"stage": 2})
    return "done"


async def test_events_reach_another_client_as_they_come_and_a_reader_can_resume(project, only_hints):
    async with project.open(stages) as reach, project.open() as client:
        task = client.task((await reach.submit(stages)).id)
        reading = task.stream()
        first = await anext(reading)
        assert (first.kind, first.message_id, first.data) == ("emit", task.id, {"stage": 1})
        await task.send("go")
        async with asyncio.timeout(30):
            second, end = [event async for event in reading]
        assert (second.data, end.kind, end.data) == ({"stage": 2}, "end", {"state": "completed", "result": "done"})
        assert first.id < second.id < end.id
        assert [await read(task, event.id) for event in (first, second, end)] == [[second, end], [end], []]
        for bad in ("x", "7"):
            with pytest.raises(UsageError):
                await read(task, bad)


async def test_a_task_that_emits_nothing_stores_no_stream(project):
    @agent
    def broken() -> None:
        raise Failure("no")

    async with project.open(broken) as reach:
        task = await reach.submit(broken)
        [end] = await read(task)
        assert end.data == {"state": "failed", "code": "failure", "reason": "no"}
        assert await reach._runtime.store.read([keys.stream(task.id)]) == [{}]


async def test_a_reader_sees_each_event_of_many_workers_once(project):
    @agent(concurrency=2)
    async def talker(ctx: Context, who: int) -> None:
        for n in range(50):
            ctx.emit([who, n])
            await asyncio.sleep(0.001)

    @agent
    async def room(ctx: Context) -> None:
        await ctx.gather(*(ctx.call(talker, who) for who in range(6)))

    async with project.open(room, talker) as reach, project.open(talker):
        events = await emitted(await reach.submit(room))
        assert [[n for by, n in events if by == who] for who in range(6)] == [list(range(50))] * 6


async def test_a_replay_emits_nothing_twice():
    def work(ctx, n) -> int:
        ctx.emit(f"in step {n}")
        return n

    @agent
    async def looping(ctx: Context) -> None:
        for n in range(3):
            ctx.emit("tick")
            ctx.emit({"at": time.monotonic()})
            await ctx.step(lambda n=n: work(ctx, n))
        ctx.emit("tick")

    async with Sandbox(looping, replay=True) as reach:
        reach.crash(looping)
        events = [each if isinstance(each, str) else "time" for each in await emitted(await reach.submit(looping))]
        assert events == [*(each for n in range(3) for each in ("tick", "time", f"in step {n}")), "tick"]


async def test_a_retry_emits_what_is_new_at_the_same_place():
    attempts = count(1)

    @agent
    def fetch(ctx: Context) -> None:
        ctx.emit("started")
        if next(attempts) == 1:
            ctx.emit("failed")
            raise ConnectionError
        ctx.emit("done")

    async with Sandbox(fetch) as reach:
        assert await emitted(await reach.submit(fetch)) == ["started", "failed", "done"]


async def test_a_review_is_an_event_and_a_reopened_task_goes_on_from_its_end(project):
    @agent
    async def asking(ctx: Context) -> str:
        answer = await ctx.ask("Well?")
        if ctx.attempt == 1:
            raise Failure("not yet")
        ctx.emit(answer)
        return answer

    async with project.open(asking) as reach:
        task = await reach.submit(asking)
        review = await anext(reading := task.stream())
        assert (review.kind, review.data["code"], review.data["agent"]) == ("review", "question", "asking")
        await reach.review.complete(review.message_id, "yes")
        [end] = [event async for event in reading]
        await reach.review.retry(task.id)
        assert [event.data for event in await read(task, end.id)] == ["yes", {"state": "completed", "result": "yes"}]


@pytest.mark.parametrize("children", [1, 2])
async def test_a_task_with_too_many_events_fails(project, children):
    @agent
    async def chatty(ctx: Context, events: int) -> None:
        for n in range(events):
            ctx.emit(n)

    @agent
    async def parent(ctx: Context) -> None:
        for n in range(children):
            await ctx.call(chatty, 12 // children + n)

    async with project.open(parent, chatty, limits={"stream_events": 10}) as reach:
        with pytest.raises(CallFailed, match=r"limits.stream_events = 10"):
            await reach.run(parent)


async def test_following_the_moves_of_an_idle_task_reads_ever_less(sqlite_project, monkeypatch):
    async with sqlite_project.open(stages) as reach, sqlite_project.open() as client:
        task, pauses, wait = client.task((await reach.submit(stages)).id), [], asyncio.wait

        async def noting(futures, *, timeout=None):
            if asyncio.current_task() is following:
                pauses.append(timeout)
            return await wait(futures, timeout=timeout)

        async def follow():
            return [event.call.state async for event in task.events(every=0.01)]

        monkeypatch.setattr(asyncio, "wait", noting)
        following = asyncio.create_task(follow())
        await until(lambda: pauses and pauses[-1] > 0.5)
        await task.send("go")
        assert (await following)[-1] == "completed"
