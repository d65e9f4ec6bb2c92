"""Time is the store's, whatever a worker's own clock says."""

import asyncio
import os
import time

import pytest

from reach_core import Context, agent
from tests.support.project import until, until_state

APP = """
    import asyncio, os, pathlib, time
    from reach_core import Context, agent

    @agent
    async def own_clock() -> float:
        return time.time()

    @agent(ttl_seconds=45)
    async def prompt() -> None:
        pass

    @agent
    async def sleeper(ctx: Context) -> None:
        await ctx.sleep(1.5)
        await ctx.call(prompt)

    @agent(concurrency=1)
    async def holder(ctx: Context) -> int:
        while not pathlib.Path("go").exists():
            await asyncio.sleep(0.02)
        return ctx.attempt
"""


@agent
async def collect(ctx: Context, count: int) -> list[int]:
    return [await ctx.receive("number") for _ in range(count)]


def start_worker(project, skew, *agents):
    """Only on Redis: the processes that share a SQLite file share one machine's clock."""
    shift = project.write(
        f"skew{skew}/sitecustomize.py", f"import time\ntime.time = lambda now=time.time: now() + {skew}\n"
    )
    environment = os.environ | {"PYTHONPATH": str(shift.parent)}
    return project.start("worker", *(f"--agent={name}" for name in agents), env=environment)


async def test_leases_ttls_and_timers_hold_between_workers_whose_clocks_differ(redis_project):
    redis_project.app(APP)
    redis_project.configure(worker={"lease": 2, "unload_after": 0})
    slow = start_worker(redis_project, -60, "holder", "sleeper")
    start_worker(redis_project, +60, "holder", "prompt", "own_clock")
    async with redis_project.open() as client:
        before = time.time()
        assert await client.run("own_clock") >= before + 60
        holders = [await client.submit("holder") for _ in range(2)]
        for task in holders:
            await until_state(task, "processing")

        sleeper = await client.submit("sleeper")
        await sleeper.result(timeout=30)  # its child, made by the slow worker, has not expired for the fast one
        first, child = (await sleeper.trace()).calls
        assert first.created_at + 1.5 <= child.created_at <= time.time()

        await asyncio.sleep(1.5)
        assert [(await task.trace()).calls[0].attempts for task in holders] == [1, 1]
        slow.kill()
        slow.wait()
        redis_project.write("go", "")
        assert sorted([await task.result(timeout=30) for task in holders]) == [1, 2]


async def test_a_reply_that_waited_behind_a_blocked_loop_does_not_set_the_clock_back(project, monkeypatch):
    async with project.open() as client:
        await client.overview.now()
        store = client._runtime.store

        async def answered_and_then_blocked(batch, exchange=store.exchange):
            reply = await exchange(batch)
            time.sleep(1.5)
            return reply

        monkeypatch.setattr(store, "exchange", answered_and_then_blocked)
        await client.submit(agent(name="idle")(lambda: None))
        before = time.time()
        assert await client.overview.now() > before - 1


async def test_a_sender_whose_replies_are_read_late_keeps_its_place_in_the_order_of_sending(project, monkeypatch):
    async with project.open() as prompt, project.open() as busy:
        store = busy._runtime.store

        async def answered_and_then_blocked(batch, exchange=store.exchange):
            reply = await exchange(batch)
            time.sleep(0.2)
            return reply

        monkeypatch.setattr(store, "exchange", answered_and_then_blocked)
        tasks = [await sender.submit(collect, 4) for sender in (busy, prompt, busy, prompt)]
        assert [task.id for task in tasks] == sorted(task.id for task in tasks)
        for number, sender in enumerate((prompt, busy, prompt, busy)):
            await sender.task(tasks[0].id).send("number", number)
        await prompt.serve([collect])
        assert await tasks[0].result() == [0, 1, 2, 3]


@pytest.mark.parametrize("step", [0.02, 5])
async def test_the_order_of_sending_holds_when_the_machines_clock_is_set_forward(sqlite_project, monkeypatch, step):
    async with sqlite_project.open() as prompt, sqlite_project.open() as busy:
        store = busy._runtime.store

        async def answered_and_then_blocked(batch, exchange=store.exchange):
            reply = await exchange(batch)
            time.sleep(0.2)
            return reply

        monkeypatch.setattr(store, "exchange", answered_and_then_blocked)
        tasks = [await sender.submit(collect, 0) for sender in (busy, prompt)]
        monkeypatch.setattr(time, "time", lambda before=time.time: before() + step)
        for sender in (prompt, busy):
            monkeypatch.setattr(sender._runtime.store, "_clock", time.time)
        tasks += [await sender.submit(collect, 0) for sender in (prompt, prompt, busy, prompt, busy)]
        assert [task.id for task in tasks] == sorted(task.id for task in tasks)


async def test_a_clock_that_has_drifted_ahead_is_set_back(project, monkeypatch):
    async with project.open() as client:
        await client.submit(collect, 0)
        clock = client._runtime.connection.clock
        monkeypatch.setattr(clock, "_offset", clock._offset + 0.9)
        before = time.time()
        await client.submit(collect, 0)
        took = time.time() - before
        assert await client.overview.now() <= time.time() + took


async def test_a_client_that_slept_with_its_machine_submits_at_the_right_time(sqlite_project, monkeypatch):
    async with sqlite_project.open() as client:
        await client.submit(collect, 0)
        monkeypatch.setattr(time, "time", lambda awake=time.time: awake() + 3600)  # the monotonic clock stood still
        monkeypatch.setattr(client._runtime.store, "_clock", time.time)
        before = time.time()
        [call] = (await (await client.submit(collect, 0)).trace()).calls
        assert call.created_at >= before


async def test_a_store_whose_clock_jumps_past_every_lease_costs_live_workers_no_call(sqlite_project, monkeypatch):
    """As when a laptop wakes: the wall clock has moved on, and the monotonic one has not."""
    attempts, go = [], asyncio.Event()

    @agent(concurrency=1)
    async def holder(ctx: Context) -> None:
        attempts.append(ctx.attempt)
        await go.wait()

    async with sqlite_project.open(holder) as ann, sqlite_project.open(holder) as bob:
        tasks = [await ann.submit(holder) for _ in range(2)]
        await until(lambda: len(attempts) == 2)
        await asyncio.sleep(2.1)  # until both are ready to take over, and have just renewed
        for reach in (ann, bob):
            monkeypatch.setattr(reach._runtime.store, "_clock", lambda: time.time() + 3600)
        await asyncio.sleep(2)
        go.set()
        await asyncio.gather(*(task.result(timeout=30) for task in tasks))
    assert attempts == [1, 1]
