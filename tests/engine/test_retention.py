"""Retention on a store that is damaged or full."""

import asyncio

import pytest

from reach_core import Context, StoreUnavailable, agent
from reach_core.protocol import keys
from reach_core.storage import Change, Put
from reach_core.testing import Sandbox
from reach_core.worker.retention import Retention
from tests.support.project import Project, until, until_state
from tests.support.redis_server import RedisServer


@agent
async def echo(text: str) -> str:
    return text


@agent
async def parent(ctx: Context) -> str:
    return await ctx.call(echo, "child")


async def completed(reach):
    return await reach._runtime.store.scan(keys.tasks_in("completed"), limit=1000)


async def until_left(reach, ids):
    async def are_left():
        return await completed(reach) == ids

    await until(are_left)


async def damage(reach, ids, field):
    await reach._runtime.connection.send_now(Change([], [Put(keys.call(id), {field: b"{"}) for id in ids], []))


@pytest.mark.parametrize(("position", "field"), [(0, keys.CALL), (0, keys.OUTCOME), (0, keys.CALLS), (1, keys.CALL)])
async def test_a_task_with_an_unreadable_record_is_passed_over_and_named_once(project, caplog, position, field):
    async with project.open(parent, echo) as reach:
        await asyncio.gather(*(reach.run(parent) for _ in range(3)))
        _, damaged, _ = await completed(reach)
        await damage(reach, [(await reach.task(damaged).trace()).calls[position].message_id], field)
    async with project.open(retention=0.001) as reach:
        retention = Retention(reach._runtime)
        await retention.forget_old_tasks()
        await retention.forget_old_tasks()
        assert await completed(reach) == [damaged]
    [warning] = [message for message in caplog.messages if "unreadable" in message]
    assert damaged in warning


async def test_the_cap_gets_past_more_than_a_page_of_unreadable_tasks(sqlite_project):
    async with sqlite_project.open(echo) as reach:
        await asyncio.gather(*(reach.run(echo, "a") for _ in range(220)))
        ids = await completed(reach)
        await damage(reach, ids[:210], keys.CALL)
    async with sqlite_project.open(echo, max_finished_tasks=3) as reach:
        await until_left(reach, ids[:210] + ids[-3:])


@pytest.mark.parametrize("ending", ["completed", "cancelled"])
async def test_the_cap_keeps_the_tasks_that_ended_last(project, ending):
    may_end = asyncio.Event()

    @agent
    async def slow() -> None:
        await may_end.wait()

    async with project.open(slow, echo) as reach:
        first = await reach.submit(slow)
        await asyncio.gather(*(reach.run(echo, "a") for _ in range(210)))
        await (last := await reach.submit(echo, "b")).result()
        if ending == "cancelled":
            await first.cancel()
        may_end.set()
        await until_state(first, ending)
    async with project.open(max_finished_tasks=2) as reach:
        await Retention(reach._runtime).forget_old_tasks()
        assert [task.task_id for task in await reach.tasks()] == [last.id, first.id]


async def test_the_cap_does_not_read_every_outcome_in_each_round(sqlite_project, monkeypatch):
    async with sqlite_project.open(echo) as reach:
        await asyncio.gather(*(reach.run(echo, "a") for _ in range(101)))
        async with sqlite_project.open(max_finished_tasks=100) as tidy:
            store, scans = tidy._runtime.store, []
            monkeypatch.setattr(store, "pick", lambda fields, pick=store.pick: scans.append(fields) or pick(fields))
            retention = Retention(tidy._runtime)
            for _ in range(5):
                await retention.forget_old_tasks()
                assert len(await completed(reach)) == 100
                await reach.run(echo, "b")
    assert sum(len(fields) >= 100 for fields in scans) == 1


async def test_a_task_that_ends_again_after_it_was_listed_does_not_go_first(sqlite_project):
    async with sqlite_project.open(echo) as reach, sqlite_project.open(max_finished_tasks=20) as tidy:
        for _ in range(21):
            await reach.run(echo, "a")
        _, second, _, *rest = await completed(reach)
        retention = Retention(tidy._runtime)
        await retention.forget_old_tasks()
        await reach.review.rollback(second)
        await reach.task(second).result()
        await (last := await reach.submit(echo, "b")).result()
        await retention.forget_old_tasks()
        await retention.forget_old_tasks()
        assert await completed(reach) == [second, *rest, last.id]


async def test_two_workers_that_apply_the_cap_at_once_delete_no_more_than_one_would(project, monkeypatch):
    async with project.open(echo) as reach:
        await asyncio.gather(*(reach.run(echo, "a") for _ in range(6)))
        ids = await completed(reach)
    async with project.open(max_finished_tasks=3) as one, project.open(max_finished_tasks=3) as other:

        async def read_and_be_overtaken(*arguments, read=one._runtime.store.read):
            totals = await read(*arguments)
            await Retention(other._runtime).forget_old_tasks()
            return totals

        monkeypatch.setattr(one._runtime.store, "read", read_and_be_overtaken)
        await Retention(one._runtime).forget_old_tasks()
        assert await completed(other) == ids[3:]


async def test_a_sandbox_applies_retention_too():
    async with Sandbox(echo, retention=0.1) as sandbox:
        await sandbox.run(echo, "a")
        await until_left(sandbox, [])
        assert await sandbox.run(echo, "b") == "b"


@pytest.fixture
async def filled(tmp_path):
    """A project with 10 MB of finished tasks, and a function that makes its Redis too small for them."""
    with RedisServer(tmp_path) as server, server.admin() as admin, Project(tmp_path, storage=server.url) as project:
        async with project.open(echo) as reach:
            await asyncio.gather(*(reach.run(echo, "x" * 250_000) for _ in range(20)))
        yield project, lambda: admin.config_set("maxmemory", "6mb")


async def test_a_worker_that_starts_on_a_full_redis_makes_room(filled):
    project, shrink = filled
    shrink()
    async with project.open(echo, max_finished_tasks=1) as reach:
        assert await reach.run(echo, "a") == "a"


async def test_a_worker_that_does_not_lead_makes_room_on_a_full_redis(filled):
    project, shrink = filled
    async with project.open(echo), project.open(echo, max_finished_tasks=1) as follower:
        newest = (await completed(follower))[-1]
        shrink()
        await until_left(follower, [newest])
        assert await follower.run(echo, "a") == "a"


async def test_a_full_redis_with_nothing_to_delete_refuses_a_worker_and_keeps_its_tasks(filled, monkeypatch):
    monkeypatch.setattr("reach_core.calls.connection._PATIENCE", 0)
    project, shrink = filled
    shrink()
    async with project.open() as reach:
        with pytest.raises(StoreUnavailable, match="is full"):
            await reach.serve([echo])
        assert len(await completed(reach)) == 20


async def test_the_cap_holds_when_tasks_are_otherwise_kept_for_ever(sqlite_project):
    async with sqlite_project.open(echo) as reach:
        await asyncio.gather(*(reach.run(echo, "a") for _ in range(3)))
        async with sqlite_project.open(retention=float("inf"), max_finished_tasks=1) as tidy:
            await Retention(tidy._runtime).forget_old_tasks()
        assert len(await completed(reach)) == 1
