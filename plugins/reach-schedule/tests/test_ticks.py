"""Real workers on both stores, whose clock the tests set."""

import asyncio
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import pytest
from reach_schedule import read_schedules, scheduled_at
from reach_schedule.progress import forget_removed

from reach_core import Context, agent
from reach_core.extend import Host, keys
from reach_core.storage import Index
from reach_core.worker.retention import Retention
from tests.support.project import until, until_state

APP = """
    from reach_core import Context, agent
    from reach_schedule import scheduled_at

    @agent
    async def note(ctx: Context) -> str:
        return str(scheduled_at(ctx))
"""


@agent
async def note(ctx: Context) -> str:
    return scheduled_at(ctx).isoformat(timespec="minutes")


@agent
async def linger(ctx: Context) -> None:
    await ctx.receive("end")


class Clock:
    def __init__(self):
        self.offset = 0

    async def set(self, moment, *workers):
        """Then wait until these workers have decided every tick."""
        moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        self.offset = moment.timestamp() + 1 - time.time()
        await asyncio.gather(*(Host(worker).flush() for worker in workers))
        if workers:
            await up_to_date(workers[0])


@pytest.fixture
async def clock(project, monkeypatch):
    """The time that the store tells this process."""
    project.configure(worker={"lease": 1e8, "drain": 0}, retention=1e9)
    async with project.open() as reach:
        kind = type(Host(reach).store)
    clock, exchange = Clock(), kind.exchange

    async def shifted(store, batch):
        reply = await exchange(store, batch)
        reply.now += clock.offset
        return reply

    monkeypatch.setattr(kind, "exchange", shifted)
    await clock.set("2031-01-01T12:00Z")
    return clock


async def up_to_date(reach):
    async def is_so():
        return all(status.is_active and not status.is_overdue for status in await read_schedules(reach))

    await until(is_so)


async def results(reach, name):
    tasks = await reach.tasks(labels={"schedule": name})
    return [await reach.task(status.task_id).result(timeout=30) for status in reversed(tasks)]


async def outcomes(reach):
    [status] = await read_schedules(reach)
    return [(f"{tick.at:%d %H:%M}", tick.outcome) for tick in reversed(status.ticks)]


@pytest.mark.parametrize(
    ("midnight", "daily", "hourly"),
    [
        (
            "2031-03-30T00:00+01:00",
            ["03:00+02:00"],
            ["01:00+01:00", "03:00+02:00", "04:00+02:00", "05:00+02:00"],
        ),
        (
            "2031-10-26T00:00+02:00",
            ["02:30+02:00"],
            ["01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00"],
        ),
    ],
    ids=["forward", "back"],
)
async def test_three_workers_a_restart_and_a_change_of_the_clocks(project, clock, midnight, daily, hourly):
    common = {"agent": "note", "timezone": "Europe/Berlin", "overlap": "allow"}
    project.configure(schedules={"daily": common | {"cron": "30 2 * * *"}, "hourly": common | {"cron": "0 * * * *"}})
    start = datetime.fromisoformat(midnight)
    await clock.set(start)
    for half_hours in (range(7), range(6, 9)):  # in autumn, the restart is in the repeated hour
        async with AsyncExitStack() as stack:
            workers = [await stack.enter_async_context(project.open(note)) for _ in range(3)]
            for count in half_hours:
                await clock.set(start + timedelta(minutes=30 * count), *workers)
            found = await results(workers[0], "daily"), await results(workers[0], "hourly")
    assert found == tuple([f"{start.date()}T{each}" for each in ticks] for ticks in (daily, hourly))


async def test_a_new_schedule_ignores_the_past_and_after_downtime_only_the_latest_tick_runs(project, clock):
    project.configure(schedules={"nightly": {"agent": "note", "cron": "0 2 * * *"}})
    async with project.open(note) as worker:
        await up_to_date(worker)
    await clock.set("2031-01-09T12:00Z")
    async with project.open() as client:
        [status] = await read_schedules(client)
        assert (status.next_at.isoformat(), status.is_overdue) == ("2031-01-09T02:00:00+00:00", True)
    async with project.open(note) as one, project.open(note) as two:
        await clock.set("2031-01-09T13:00Z", one, two)
        assert await results(one, "nightly") == ["2031-01-09T02:00+00:00"]
        assert await outcomes(one) == [("02 02:00", "missed"), ("09 02:00", "submitted")]


async def test_a_changed_expression_ignores_the_past_while_an_old_worker_still_runs(project, clock):
    project.configure(schedules={"nightly": {"agent": "note", "cron": "0 2 * * *"}})
    async with project.open(note) as old:
        await clock.set("2031-01-01T20:00Z", old)
        async with project.open(note, schedules={"nightly": {"cron": "0 15 * * *"}}) as new:
            await up_to_date(new)
            await clock.set("2031-01-02T02:00Z", new, old)
            assert await until(lambda: results(new, "nightly")) == ["2031-01-02T02:00+00:00"]
            await clock.set("2031-01-02T15:00Z", new, old)
            assert await outcomes(new) == [("02 02:00", "submitted"), ("02 15:00", "submitted")]


@pytest.mark.parametrize("is_stored", [False, True], ids=["before its commit", "after its commit"])
async def test_a_worker_that_freezes_in_a_tick_does_not_repeat_it_once_the_task_is_deleted(project, clock, is_stored):
    project.configure(schedules={"nightly": {"agent": "note", "cron": "0 2 * * *"}})
    frozen, thaw = asyncio.Event(), asyncio.Event()
    async with project.open(linger, served_elsewhere=["note"]) as first:
        async with project.open(note) as publisher:  # the first worker only submits, so it freezes with no claim
            await up_to_date(publisher)
        store = Host(first).store
        exchange = store.exchange

        async def freezing(batch):
            if not any(isinstance(each, Index) for change in batch.changes for each in change.operations):
                return await exchange(batch)
            reply = await exchange(batch) if is_stored else None
            frozen.set()
            await thaw.wait()
            return reply or await exchange(batch)

        store.exchange = freezing
        try:
            await clock.set("2031-01-02T02:00Z")
            await Host(first).flush()
            await asyncio.wait_for(frozen.wait(), 30)
            async with project.open(note) as second:
                await up_to_date(second)
                assert await results(second, "nightly") == ["2031-01-02T02:00+00:00"]
            await clock.set("2031-01-02T03:00Z")
            async with project.open(retention=60) as tidier:  # the frozen worker leads, so no worker would delete
                await Host(tidier).flush()
                await Retention(tidier._runtime).forget_old_tasks()
                assert await tidier.tasks() == []
        finally:
            thaw.set()
        await Host(first).flush()
        async with project.open(note) as last:
            await clock.set("2031-01-03T02:00Z", last)
            assert await results(last, "nightly") == ["2031-01-03T02:00+00:00"]
            assert await outcomes(last) == [("02 02:00", "submitted"), ("03 02:00", "submitted")]


async def test_a_tick_is_skipped_until_the_last_task_has_ended_and_the_command_shows_it(project, clock):
    project.configure(schedules={"hourly": {"agent": "linger", "cron": "0 * * * *"}})
    await clock.set("2131-01-01T12:00Z")  # the command has the real clock, and must find nothing overdue
    async with project.open(linger) as worker:
        for hour in (13, 14, 15):
            await clock.set(f"2131-01-01T{hour}:00Z", worker)
        [first] = await worker.tasks()
        await until_state(worker.task(first.task_id), "suspended")
        text = (await asyncio.to_thread(project.run, "schedules")).stdout.splitlines()
        await worker.task(first.task_id).send("end", None)
        await worker.task(first.task_id).result(timeout=30)
        await clock.set("2131-01-01T16:00Z", worker)
        second, _ = await worker.tasks()
    assert text[:3] == [
        'hourly: linger at "0 * * * *" (UTC)',
        "  next     2131-01-01 16:00+00:00",
        f"  last     2131-01-01 13:00+00:00  task {first.task_id}, suspended",
    ]
    assert [line.partition(" (")[0] for line in text[3:]] == [
        f"  skipped  2131-01-01 {hour}:00+00:00  task {first.task_id} had not ended" for hour in (15, 14)
    ]
    [status] = project.json("schedules")
    assert [tick["outcome"] for tick in status["ticks"]] == ["submitted", "skipped", "skipped", "submitted"]
    assert (status["next_at"], status["last_task"]["task_id"]) == ("2131-01-01T17:00:00Z", second.task_id)


@pytest.mark.parametrize("overlap", ["queue", "allow"])
async def test_a_tick_can_wait_for_the_last_task_or_run_beside_it(project, clock, overlap):
    project.configure(schedules={"hourly": {"agent": "linger", "cron": "0 * * * *", "overlap": overlap}})
    async with project.open(linger) as worker:
        for hour in (13, 14):
            await clock.set(f"2031-01-01T{hour}:00Z", worker)
        second, first = [worker.task(status.task_id) for status in await worker.tasks()]
        await second.send("end", None)
        if overlap == "allow":
            await second.result(timeout=30)
        else:
            assert first.id in (await second.status()).reason
        await first.send("end", None)
        await first.result(timeout=30), await second.result(timeout=30)
        assert ((await first.status()).ended_at < (await second.status()).ended_at) == (overlap == "queue")


async def test_reach_run_leaves_an_overdue_tick_to_the_workers(project, clock):
    project.app(APP)
    now = datetime.now(UTC)
    month = (now + timedelta(days=180)).month  # so that no tick falls within the test
    project.configure(schedules={"yearly": {"agent": "note", "cron": f"0 0 1 {month} *"}})
    await clock.set(now - timedelta(days=730))
    async with project.open(note, worker={"lease": 10}) as worker:
        await up_to_date(worker)
    clock.offset = 0
    assert project.run("run", "note").stdout == "None\n"
    async with project.open() as client:
        [status] = await read_schedules(client)
        assert (status.is_overdue, status.ticks) == (True, [])
        workers = [project.start("worker") for _ in range(3)]
        await until(lambda: all("worker started" in each.log.read_text() for each in workers))
        await up_to_date(client)
        assert await results(client, "yearly") == [str(status.next_at)]


async def test_a_removed_schedule_is_deleted_after_retention_but_not_while_any_worker_has_it(project, clock):
    schedule = {"agent": "note", "cron": "0 0 1 1 *"}

    async def stored():
        records = await Host(other).store.read([keys.of_plugin("schedules", name) for name in ("progress", "seen")])
        return [sorted(bytes.fromhex(field).decode() for field in record) for record in records]

    async def is_only(*names):
        return await stored() == [list(names)] * 2

    async with project.open(note, schedules={"kept": schedule, "removed": schedule}) as worker:
        await up_to_date(worker)
    await clock.set("2031-02-01T00:00Z")
    async with project.open(note, schedules={"kept": schedule}, retention=86400) as other:
        await until(lambda: is_only("kept"))
    await clock.set("2031-02-01T12:00Z")
    async with project.open() as other:
        await Host(other).flush()
        await forget_removed(Host(other), [], after=86400)
        assert await is_only("kept")
    await clock.set("2031-02-03T00:00Z")
    async with project.open(note, retention=86400) as other:
        await until(is_only)
