"""`@resource` and `ctx.use`."""

import asyncio
import threading

import pytest

from reach_core import Context, UsageError, agent, resource
from reach_core.testing import Sandbox


class Pool:
    def __init__(self):
        self.rows = []


def insert(pool: Pool, row: int) -> int:
    pool.rows.append(row)
    return row


def user_of(database, **options):
    @agent(**options)
    async def write(ctx: Context, row: int) -> int:
        pool = await ctx.use(database)
        return await ctx.step(insert, pool, row) + await ctx.step(lambda: insert(pool, -row))

    return write


async def test_a_resource_opens_at_its_first_use_and_closes_with_the_worker():
    log, pool = [], Pool()

    @resource
    async def database():
        log.append(asyncio.current_task())
        await asyncio.sleep(0.01)
        yield pool
        log.append(asyncio.current_task())

    write = user_of(database)
    async with Sandbox(write, replay=True) as reach:
        assert log == []
        await asyncio.gather(*(reach.run(write, row) for row in (1, 2)))
        assert len(log) == 1
    assert log == [log[0]] * 2
    assert sorted(pool.rows) == [-2, -1, 1, 2]


async def test_a_plain_function_opens_and_closes_in_one_thread():
    threads = []

    @resource
    def database():
        threads.append(threading.current_thread())
        yield Pool()
        threads.append(threading.current_thread())

    async with Sandbox(write := user_of(database)) as reach:
        await reach.run(write, 1)
    assert threads[0] is threads[1] is not threading.current_thread()


async def test_a_resource_that_fails_to_open_fails_only_the_attempt():
    problems = [ConnectionError("refused")]

    @resource
    async def database():
        if problems:
            raise problems.pop()
        yield Pool()

    async with Sandbox(write := user_of(database)) as reach:
        task = await reach.submit(write, 1)
        assert await task.result() == 0
        [traceback] = (await reach.call(task.id)).tracebacks
        assert "while opening the resource" in traceback.text


async def test_a_resource_with_a_json_form_counts_by_its_name():
    @resource
    async def cache():
        yield {}

    def remember(cache: dict, n: int) -> int:
        cache[f"{len(cache)}"] = n
        return len(cache)

    @agent
    async def twice(ctx: Context) -> list[int]:
        return [await ctx.step(remember, await ctx.use(cache), n) for n in range(2)]

    async with Sandbox(twice, replay=True) as reach:
        assert await reach.run(twice) == [1, 2]


async def test_the_sandbox_can_replace_a_resource():
    @resource
    async def database():
        raise AssertionError("it was opened")
        yield

    async with Sandbox(write := user_of(database)) as reach:
        reach.replace(database, pool := Pool())
        await reach.run(write, 1)
    assert pool.rows == [1, -1]


def test_a_resource_must_yield():
    with pytest.raises(UsageError, match="must `yield`"):
        resource(Pool)
