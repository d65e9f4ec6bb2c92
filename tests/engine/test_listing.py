"""Listing unfinished tasks by their state."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import chain

import pytest

from reach_core import Context, Failure, UsageError, agent, pipeline
from tests.support.project import until, until_state

STATES = ["created", "dispatched", "processing", "suspended", "manual_review", "completed", "failed", "cancelled"]


@agent
async def same(n: int) -> int:
    return n


@agent
async def unserved(n: int) -> int:
    return n


@agent
async def listen(ctx: Context, n: int) -> int:
    return await ctx.receive("go", output=int)


@agent
async def hang(n: int) -> int:
    await asyncio.Event().wait()
    return n


async def listed(reach):
    """The ids under each state that has any. Every task must also be listed, once, without a filter."""
    found = {state: [each.task_id for each in await reach.tasks(state=state)] for state in STATES}
    assert [each.task_id for each in await reach.tasks()] == sorted(chain(*found.values()), reverse=True)
    return {state: ids for state, ids in found.items() if ids}


@pytest.mark.parametrize("max_waiting", [0, 100])
async def test_a_task_is_listed_under_the_state_of_the_call_that_has_its_work(project, max_waiting):
    then_hang, then_listen = pipeline("then_hang", same, hang), pipeline("then_listen", same, listen)
    then_queue = pipeline("then_queue", listen, unserved)
    served = same, hang, listen, then_hang, then_listen
    async with project.open(*served, worker={"max_waiting": max_waiting, "drain": 0}) as reach:
        later = await reach.submit(same, 1, at=datetime.now(UTC) + timedelta(days=1))
        running, waiting = await reach.submit(then_hang, 1), await reach.submit(then_listen, 1)
        queued = await reach.submit(then_queue, 1)
        await until_state(queued, "suspended", "listen")
        await queued.send("go", 1)
        await until_state(queued, "dispatched", "unserved")
        await until_state(running, "processing", "hang")
        await until_state(waiting, "suspended", "listen")
        assert await listed(reach) == {
            "created": [later.id],
            "dispatched": [queued.id],
            "processing": [running.id],
            "suspended": [waiting.id],
        }

        for task in later, running, waiting, queued:
            await task.cancel()
        assert await listed(reach) == {"cancelled": [queued.id, waiting.id, running.id, later.id]}


async def test_a_task_that_is_reopened_is_listed_again(project):
    @agent
    async def refuse() -> None:
        raise Failure("no")

    async with project.open(refuse) as reach:
        task = await reach.submit(refuse)
        await until_state(task, "failed")
    async with project.open() as reach:
        await reach.review.retry(task.id)
        assert await listed(reach) == {"dispatched": [task.id]}


@pytest.mark.parametrize("state", ["created", "processing", "suspended"])
async def test_a_long_queue_is_not_read_to_list_another_state(project, monkeypatch, state):
    async with project.open() as reach:
        await asyncio.gather(*(reach.submit(unserved, n) for n in range(300)))
        store, read = reach._runtime.store, []
        real = store.read
        monkeypatch.setattr(store, "read", lambda keys, fields=(): read.extend(keys) or real(keys, fields))
        assert await reach.tasks(state=state) == []
        assert read == []


async def test_waiting_tasks_are_not_read_to_list_the_queued_ones(project, monkeypatch):
    async with project.open(listen, worker={"max_waiting": 0}) as reach:
        await asyncio.gather(*(reach.submit(listen, n) for n in range(30)))

        async def all_wait():
            return len(await reach.tasks(state="suspended")) == 30

        await until(all_wait)
    async with project.open() as reach:
        store, read = reach._runtime.store, []
        real = store.read
        monkeypatch.setattr(store, "read", lambda keys, fields=(): read.extend(keys) or real(keys, fields))
        assert await reach.tasks(state="dispatched") == []
        assert read == []


async def test_an_agent_can_be_given_as_itself_wherever_tasks_are_looked_for(project):
    @agent(retries=0)
    async def fragile(how: str) -> None:
        raise Failure("no") if how == "fail" else RuntimeError("not now")

    async with project.open(fragile, same) as reach:
        other, parked = await reach.submit(same, 1, key="k"), await reach.submit(fragile, "park", key="k")
        failed = await reach.submit(fragile, "fail")
        await until_state(parked, "manual_review")
        await until_state(failed, "failed")

        assert [(await reach.find(each, "k")).id for each in (same, fragile)] == [other.id, parked.id]
        assert [each.task_id for each in await reach.tasks(agent=fragile)] == [failed.id, parked.id]
        assert [each.task_id for each in await reach.review.list_failed(agent=fragile)] == [failed.id]
        assert [each.task_id for each in await reach.review.discard_all(agent=fragile)] == [parked.id]
        with pytest.raises(UsageError, match="a key is text, not int"):
            await reach.find(same, 1)
        with pytest.raises(UsageError, match="is not an agent"):
            await reach.tasks(agent=listed)
