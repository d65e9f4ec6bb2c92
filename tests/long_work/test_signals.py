"""`task.send` and `ctx.receive`."""

import asyncio
import math
import time
from contextlib import suppress
from datetime import timedelta
from enum import Enum

import pytest
from pydantic import BaseModel

from reach_core import Conflict, Context, LimitExceeded, NeedsReview, NotFound, UsageError, agent
from reach_core.testing import Sandbox
from tests.support.project import until, until_state

UNLOADED = {"max_waiting": 0}


class Payment(BaseModel):
    cents: int


@agent
async def order(ctx: Context, timeout: float | None = None) -> int | str:
    try:
        return (await ctx.receive("payment", output=Payment, timeout=timeout)).cents
    except TimeoutError:
        return "released"


@agent
async def collect(ctx: Context, count: int) -> list[int]:
    return [await ctx.receive("number") for _ in range(count)]


async def until_unloaded(reach, task):
    await until_state(task, "suspended")
    await until(lambda: not reach._worker.runs)


@pytest.mark.parametrize("worker", [{}, UNLOADED], ids=["in memory", "unloaded"])
async def test_a_signal_from_another_client_wakes_its_task(project, worker, only_hints):
    async with project.open(order, worker=worker) as reach, project.open() as client:
        task = await reach.submit(order)
        await (until_unloaded(reach, task) if worker else until_state(task, "suspended"))
        assert (await task.status()).reason == "waiting for the signal payment"
        assert await client.task(task.id).send("payment", Payment(cents=5)) is True
        assert await task.result(30) == 5
        assert await reach.review.list() == []


async def test_signals_are_kept_in_order_and_a_key_counts_once(project):
    async with project.open() as reach:
        task = await reach.submit(collect, 3)
        sent = [await task.send("number", n, key=key) for n, key in [(1, "a"), (9, "a"), (2, None), (3, "b")]]
        assert sent == [True, False, True, True]
        await reach.serve([collect])
        assert await task.result() == [1, 2, 3]
        assert await task.send("number", 1, key="a") is False
        with pytest.raises(Conflict, match="already completed"):
            await task.send("number", 4, key="c")
        with pytest.raises(Conflict):
            await task.send("other", 1, key="a")


async def test_senders_that_race_with_one_key_store_one_signal(project):
    async with project.open() as reach:
        task = await reach.submit(collect, 1)
        assert sum(await asyncio.gather(*(task.send("number", n, key="k") for n in range(20)))) == 1


@pytest.mark.parametrize("worker", [{}, UNLOADED], ids=["in memory", "unloaded"])
async def test_each_signal_goes_to_one_of_several_receivers(project, worker):
    @agent
    async def family(ctx: Context) -> list[list[int]]:
        return await ctx.gather(*(ctx.call(collect, 4) for _ in range(5)))

    async with project.open(family, collect, worker=worker) as reach, project.open(collect, worker=worker):
        task = await reach.submit(family)
        for number in range(20):
            await task.send("number", number)
            await asyncio.sleep(0.01)
        lists = await task.result()
        assert sorted(n for each in lists for n in each) == list(range(20))
        assert all(each == sorted(each) for each in lists)


async def test_a_signal_that_does_not_fit_is_set_aside(project):
    async with project.open(order) as reach:
        task = await reach.submit(order)
        await task.send("payment", {"cents": "many"})

        async def status_says_so():
            return f"1 set aside as unfit: see `reach show {task.id}`" in (await task.status()).reason

        await until(status_says_so)
        await task.send("payment", {"cents": 7})
        assert await task.result() == 7
        [remark] = (await reach.call(task.id)).remarks
        assert "set aside" in remark.text
        assert "many" in remark.text


@pytest.mark.parametrize(("in_time", "result"), [(True, 5), (False, "released")])
async def test_with_no_worker_up_the_time_of_sending_decides(sqlite_project, monkeypatch, in_time, result):
    async with sqlite_project.open(order) as reach:
        task = await reach.submit(order, 3600)
        await until_state(task, "suspended")
    async with sqlite_project.open() as reach:
        task = reach.task(task.id)
        if in_time:
            await task.send("payment", {"cents": 5})
        monkeypatch.setattr(reach._runtime.store, "_clock", lambda: time.time() + 3601)
        await reach._runtime.connection.flush()  # its reply sets the engine's clock
        if not in_time:
            await task.send("payment", {"cents": 5})
        await reach.serve([order])
        assert await task.result() == result


@pytest.mark.parametrize("turns", range(0, 30, 3))
async def test_a_receive_that_is_cancelled_loses_no_signal(sqlite_project, turns):
    @agent
    async def impatient(ctx: Context) -> list[int]:
        got, first = [], asyncio.create_task(ctx.receive("number"))
        for _ in range(turns):
            await asyncio.sleep(0)
        first.cancel()
        with suppress(asyncio.CancelledError):
            got.append(await first)
        while len(got) < 2:
            got.append(await ctx.receive("number"))
        return got

    async with sqlite_project.open() as reach:
        task = await reach.submit(impatient)
        await task.send("number", 1)
        await task.send("number", 2)
        await reach.serve([impatient])
        assert await task.result(30) == [1, 2]


@pytest.mark.parametrize("turns", range(0, 30, 3))
async def test_a_child_that_ends_while_it_takes_a_signal_leaves_it_to_its_parent(sqlite_project, turns):
    @agent
    async def hasty(ctx: Context) -> int | None:
        waiting = asyncio.create_task(ctx.receive("number"))
        for _ in range(turns):
            await asyncio.sleep(0)
        return waiting.result() if waiting.done() else None

    @agent
    async def parent(ctx: Context) -> int:
        return await ctx.call(hasty) or await ctx.receive("number")

    async with sqlite_project.open() as reach:
        task = await reach.submit(parent)
        await task.send("number", 1)
        await reach.serve([parent, hasty])
        assert await task.result(30) == 1


async def test_a_replay_takes_no_second_signal():
    async with Sandbox(collect, replay=True) as reach:
        task = await reach.submit(collect, 3)
        for number in range(3):
            await task.send("number", number)
        assert await task.result() == [0, 1, 2]
        assert reach.notices == []


async def test_a_retry_after_a_caught_timeout_does_not_wait_again():
    tries = []

    def release() -> str:
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError
        return "released"

    @agent
    async def careful(ctx: Context) -> str:
        try:
            return await ctx.receive("payment", timeout=86400)
        except TimeoutError:
            return await ctx.step(release)

    async with Sandbox(careful) as reach:
        assert await reach.run(careful) == "released"
        assert 86000 < reach.skipped < 87000


async def test_the_sandbox_leaves_a_test_time_to_send():
    async with Sandbox(order) as reach:
        task = await reach.submit(order, 86400)
        await until_state(task, "suspended")
        await task.send("payment", {"cents": 5})
        assert await task.result() == 5


async def test_a_task_that_ends_with_a_signal_unread_sends_one_notice():
    async with Sandbox(order) as reach:
        task = await reach.submit(order)
        await task.send("paymnet", {"cents": 5})
        await task.send("payment", {"cents": 6})
        await task.result()
        [notice] = await until(lambda: reach.notices)
        assert (notice.kind, notice.task_id) == ("unread", task.id)
        assert notice.reason.endswith("1 of its signals unread: paymnet")


async def test_a_task_that_ends_with_a_signal_set_aside_sends_a_notice():
    async with Sandbox(order) as reach:
        task = await reach.submit(order, 60)
        await task.send("payment", {"amount": 5})
        assert await task.result() == "released"
        [notice] = await until(lambda: reach.notices)
        assert (notice.kind, notice.task_id) == ("unread", task.id)
        assert notice.reason.endswith("1 of its signals set aside as unfit: payment")


async def test_bad_signals_are_refused(project):
    async with project.open(limits={"unread_signals": 2}) as reach:
        task = await reach.submit(collect, 1)
        with pytest.raises(UsageError, match="cannot name a signal"):
            await task.send("two words")
        with pytest.raises(NotFound):
            await reach.task("0" * 24).send("number")
        outcomes = await asyncio.gather(*(task.send("number", n) for n in range(3)), return_exceptions=True)
        assert sorted(type(each).__name__ for each in outcomes) == [LimitExceeded.__name__, "bool", "bool"]


async def test_a_receive_that_is_cancelled_as_it_is_delivered_loses_no_signal(project):
    @agent
    async def either(ctx: Context) -> list[int]:
        async def first():
            try:
                return await ctx.receive("first")
            finally:
                second.cancel()  # which is delivered in the same group, and has yet to wake

        winner, second = asyncio.create_task(first()), asyncio.create_task(ctx.receive("second"))
        await asyncio.wait([winner, second])
        return [winner.result(), await ctx.receive("second") if second.cancelled() else second.result()]

    async with project.open() as reach:
        task = await reach.submit(either)
        await task.send("first", 1)
        await task.send("second", 2)
        await reach.serve([either])
        assert await task.result(30) == [1, 2]


async def test_only_an_operator_moves_a_deadline():
    @agent
    async def careless(ctx: Context) -> int:
        return await ctx.receive("payment", timeout=86400)

    async with Sandbox(careless) as reach:
        task = await reach.submit(careless)
        with pytest.raises(NeedsReview, match="no signal 'payment'"):
            await task.result()
        assert 86000 < reach.skipped < 87000
        await task.send("payment", 5)
        await reach.review.retry(task.id)
        assert await task.result() == 5


async def test_a_timeout_can_be_infinite_and_must_be_seconds(project):
    @agent
    async def patient(ctx: Context) -> int:
        for bad in (math.nan, timedelta(days=1)):
            with pytest.raises(UsageError, match="number of seconds"):
                await ctx.receive("number", timeout=bad)
        return await ctx.receive("number", timeout=math.inf)

    async with project.open(patient, worker=UNLOADED) as reach:
        await until_unloaded(reach, task := await reach.submit(patient))
        await task.send("number", 1)
        assert await task.result() == 1


async def test_a_member_of_an_enum_names_the_same_signal_as_its_text(project, only_hints):
    Name = Enum("Name", {"PAYMENT": "payment"}, type=str)
    async with project.open(order) as reach:
        task = await reach.submit(order)
        await until_state(task, "suspended")
        await task.send(Name.PAYMENT, Payment(cents=5))
        assert await task.result(30) == 5
