"""Narrow orders of events, each set up on purpose."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest

from reach_core import CallFailed, Conflict, Context, Failure, agent, pipeline
from reach_core.storage import Change, Put
from tests.faults.audit import queued
from tests.support.project import until, until_state


async def test_the_old_successor_of_a_stage_that_has_since_failed_cannot_be_reopened(project):
    """It would run out of reach of `cancel`, which follows handoffs from completed calls only."""

    @agent
    async def first(n: int) -> int:
        if n < 0:
            raise Failure("negative")
        return n

    both = pipeline("both", first, agent(name="second")(lambda n: n))
    async with project.open(both) as reach:
        task = await reach.submit(both, 1)
        await task.result()
        _, second = (await task.trace()).calls
        await reach.review.rollback(task.id, payload=-1)
        with pytest.raises(CallFailed):
            await task.result()
        with pytest.raises(Conflict, match="was replaced"):
            await reach.review.rollback(second.message_id)


@pytest.fixture
def before_batch(monkeypatch):
    """Runs `action` once, when this `Reach` is about to send a batch whose text holds every one of `words`."""

    def install(reach, words, action, store=None):
        store, happened = store or reach._runtime.store, asyncio.Event()

        async def exchange(batch, exchange=store.exchange):
            if not happened.is_set() and all(word in repr(batch.changes) for word in words):
                happened.set()
                await action()
            return await exchange(batch)

        monkeypatch.setattr(store, "exchange", exchange)
        return happened

    return install


async def retention_store(reach):
    return (await reach._runtime.connection_for_deleting()).store


async def crash():
    raise RuntimeError("the process ends here")


echo = agent(name="echo")(lambda n: n)
unserved = agent(name="unserved")(lambda n: n)
bystander = agent(name="bystander")(lambda: None)


@agent
async def fan(ctx: Context, width: int) -> int:
    return sum(await ctx.gather(*(ctx.call(echo, n) for n in range(width))))


@agent
async def stuck(ctx: Context, depth: int) -> None:
    await ctx.gather(*(ctx.call(stuck if depth else unserved, depth - 1) for _ in range(2)))


async def states(task):
    return Counter(call.state for call in (await task.trace()).calls)


async def test_a_task_that_is_rolled_back_just_as_retention_deletes_it_stays_whole(project, before_batch):
    async with project.open(fan, echo) as reach:
        task = await reach.submit(fan, 3)
        await task.result()
    async with project.open() as operator, project.open(retention=0.01) as tidier:
        task = operator.task(task.id)
        child = (await task.trace()).calls[1]
        words = [f"Delete(key='call:{task.id}', fields=())"]
        store = await retention_store(tidier)
        raced = before_batch(tidier, words, lambda: operator.review.rollback(child.message_id, payload=10), store)
        await tidier.serve([bystander])
        await until(raced.is_set)
        await tidier.stop_serving()
        await operator.serve([fan, echo])
        assert await task.result(timeout=30) == 13
        assert await states(task) == {"completed": 4}


async def test_retention_that_is_cut_off_halfway_through_a_task_finishes_it_later(project, before_batch):
    async with project.open(fan, echo) as reach:
        await reach.run(fan, 450)
    project.configure(worker={"lease": 1})
    async with project.open(retention=0.01) as tidier:
        cut_off = before_batch(tidier, ["Unindex(index='tasks:completed'"], crash, await retention_store(tidier))
        await tidier.serve([bystander])
        await until(cut_off.is_set)
        assert (await tidier.tasks(), len(await tidier.messages(limit=500))) == ([], 50)
    async with project.open(bystander, retention=0.01) as reach:

        async def nothing_is_left():
            return not await reach.messages()

        await until(nothing_is_left)


async def test_a_cancellation_whose_client_dies_after_the_first_commit_is_finished_by_a_worker(project, before_batch):
    async with project.open(stuck) as reach:
        task = await reach.submit(stuck, 2)

        async def has_grown():
            return (await task.status()).calls == 15

        await until(has_grown)
    async with project.open() as client:
        before_batch(client, ["parent_ended"], crash)
        with pytest.raises(RuntimeError, match="ends here"):
            await client.task(task.id).cancel()
    async with project.open(bystander) as reach:

        async def all_are_cancelled():
            return await states(reach.task(task.id)) == {"cancelled": 15}

        await until(all_are_cancelled)


async def test_a_retry_that_comes_just_before_a_failed_parent_s_children_are_cancelled_keeps_them(
    project, before_batch
):
    @agent
    async def impatient(ctx: Context) -> int:
        if ctx.attempt > 1:
            return await ctx.call(unserved, 5)
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.call(unserved, 5), 0.05)
        raise Failure("no answer")

    async with project.open() as operator, project.open(impatient) as worker:
        task = await operator.submit(impatient)
        raced = before_batch(worker, ["parent_ended"], lambda: operator.review.retry(task.id))
        await until(raced.is_set)
        await until_state(task, "suspended")
        await operator.serve([unserved])
        assert await task.result(timeout=30) == 5
        assert await states(task) == {"completed": 2}


async def test_a_cancel_that_comes_just_before_a_takeover_stands(project, before_batch):
    started = []

    @agent
    async def slow() -> None:
        started.append(1)
        await asyncio.Event().wait()

    project.configure(worker={"lease": 0.5, "drain": 0})
    async with project.open() as operator, project.open(slow) as dying, project.open(bystander) as heir:
        task = await operator.submit(slow)
        await until(lambda: started)
        raced = before_batch(heir, ["worker_lost"], task.cancel)
        dying._worker._lease.stop()
        await until(raced.is_set)
        await heir.run(bystander)
        assert (await states(task), started) == ({"cancelled": 1}, [1])
        await until(lambda: not queued(project))


async def test_a_call_whose_last_commit_meets_a_bug_in_the_store_is_not_left_held(project, before_batch):
    async with project.open(echo, worker={"lease": 0.5}) as reach:
        broke = before_batch(reach, [":result:echo"], crash)
        assert await reach.run(echo, 1, timeout=30) == 1
        assert broke.is_set()


async def test_one_unreadable_call_does_not_keep_the_others_with_a_dead_worker(project):
    @agent
    async def slow(ctx: Context, n: int) -> int:
        await asyncio.sleep(60 if ctx.attempt == 1 else 0)
        return n

    project.configure(worker={"lease": 0.5, "drain": 0})
    async with project.open(slow) as dying, project.open() as heir:
        damaged, sound = await heir.submit(slow, 0), await heir.submit(slow, 1)

        async def both_are_written():  # as a call that takes a while is, once
            return all(call.version for call in await heir.messages())

        await until(both_are_written)
        await heir._runtime.connection.send_now(Change([], [Put(f"call:{damaged.id}", {"call": b"{"})], []))
        dying._worker._lease.stop()
        await heir.serve([slow])
        assert await sound.result(timeout=30) == 1
