"""A replay takes the turns that the first run took."""

import asyncio
import random
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from datetime import UTC, datetime

import anyio
import pytest

from reach_core import Context, NeedsReview, agent
from reach_core.protocol import keys
from reach_core.testing import Sandbox
from tests.support.project import until, until_state


async def by_wait_for(slow, quick):
    quick.close()
    return await asyncio.wait_for(slow, by_wait_for.seconds)


async def by_timeout(slow, quick):
    quick.close()
    async with asyncio.timeout(3600), asyncio.timeout(by_wait_for.seconds):
        return await asyncio.gather(slow)


@asynccontextmanager
async def limited():
    async with asyncio.timeout(by_wait_for.seconds):
        yield


async def by_own_manager(slow, quick):
    async def results():
        async with limited():
            yield await slow

    quick.close()
    return [each async for each in results()]


async def by_exit_stack(slow, quick):
    quick.close()
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(limited())
        return await slow


async def by_subclass(slow, quick):
    class Timeout(asyncio.Timeout):  # as the library async-timeout has
        pass

    quick.close()
    async with Timeout(asyncio.get_running_loop().time() + by_wait_for.seconds):
        return await slow


async def by_anyio_in_own_manager(slow, quick):
    @contextmanager
    def limit():
        with anyio.fail_after(by_wait_for.seconds):
            yield

    quick.close()
    with limit():
        return await slow


async def by_anyio(slow, quick):
    quick.close()
    with anyio.fail_after(by_wait_for.seconds):
        return await slow


async def by_first_completed(slow, quick):
    tasks = [asyncio.create_task(slow), asyncio.create_task(quick)]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    if tasks[0] not in done:
        raise TimeoutError


async def by_as_completed(slow, quick):
    first, second = asyncio.as_completed([asyncio.create_task(slow), asyncio.create_task(quick)])
    second.close()
    if await first != "slow":
        raise TimeoutError


@pytest.mark.parametrize(
    "race",
    [
        by_wait_for,
        by_timeout,
        by_own_manager,
        by_exit_stack,
        by_subclass,
        by_anyio,
        by_anyio_in_own_manager,
        by_first_completed,
        by_as_completed,
    ],
)
async def test_the_loser_of_a_race_loses_it_again_though_it_has_ended_since(project, race, done, answer):
    booked = asyncio.Event()

    @agent
    async def quote(name: str) -> str:
        if name == "slow":
            await booked.wait()
        return name

    @agent
    async def trip(ctx: Context) -> str:
        try:
            await race(ctx.call(quote, "slow"), ctx.call(quote, "quick"))
            way = "air"
        except TimeoutError:
            way = "rail"
        await ctx.step(done.append, way)
        booked.set()
        await ctx.ask("Tell the customer?", output=bool)
        return way

    by_wait_for.seconds = 0.05
    async with project.open(quote, trip) as reach:
        task = await reach.submit(trip)

        async def the_loser_has_ended():
            return "slow" in await task.results(quote) and await reach.review.list()

        await until(the_loser_has_ended)
    by_wait_for.seconds = 3000  # so a replay that waited for the timeout again would never finish
    async with project.open(quote, trip) as reach:
        await answer(reach)
        assert await reach.task(task.id).result() == "rail"
    assert done == ["rail"]


async def test_a_crash_in_the_step_after_beating_a_timer_does_not_lead_to_the_other_step(done):
    @agent
    async def trip(ctx: Context) -> None:
        async def book(way: str) -> None:
            done.append(way)
            if len(done) == 1:
                run = reach._worker.runs[keys.call(ctx.task_id)]
                reach._store.kill(run.key, run.token)
                run.drop()

        quote = asyncio.create_task(ctx.now())
        timer = asyncio.create_task(asyncio.sleep(0 if done else 3000))  # on the replay, the timer is quicker
        first, _ = await asyncio.wait([quote, timer], return_when=asyncio.FIRST_COMPLETED)
        timer.cancel()
        quote.cancel()
        await ctx.step(book, "air" if quote in first else "rail")

    async with Sandbox(trip, skip_waits=False) as reach:
        with pytest.raises(NeedsReview):
            await reach.run(trip)
    assert done == ["air"]


async def test_a_question_that_the_agent_stops_waiting_for_is_withdrawn(project):
    @agent
    async def impatient(ctx: Context) -> None:
        try:
            await asyncio.wait_for(ctx.ask("Go on?"), 0.05)
        except TimeoutError:
            await ctx.sleep(3600)

    async with project.open(impatient) as reach:
        task = await reach.submit(impatient)
        question = await until_state(task, "cancelled", "@person")
        assert question.history[-1].code == "withdrawn"
        assert await reach.review.list() == []


@pytest.mark.parametrize("wait", ["call", "ask"])
async def test_a_recorded_timeout_outlasts_a_restart_and_cancels_what_it_waited_for(project, wait):
    unserved = agent(name="unserved")(lambda: None)

    @agent
    async def patient(ctx: Context) -> str:
        try:
            await (
                ctx.call(unserved, timeout=patient.seconds) if wait == "call" else ctx.ask("?", timeout=patient.seconds)
            )
        except TimeoutError:
            return "timed out"
        return "in time"

    patient.seconds = 1
    async with project.open(patient) as reach:
        task = await reach.submit(patient)
        await until_state(task, *(("dispatched", "unserved") if wait == "call" else ("manual_review", "@person")))
    patient.seconds = 3000
    async with project.open(patient) as reach:
        task = reach.task(task.id)
        assert await task.result(wait_for_review=True) == "timed out"
        assert [call.history[-1].code for call in (await task.trace()).calls] == ["", "timed_out"]


async def test_a_timeout_that_ends_an_attempt_is_waited_for_anew(project):
    @agent
    async def second_time_lucky() -> str:
        if not tried:
            tried.append(1)
            await asyncio.Event().wait()
        return "done"

    @agent
    async def parent(ctx: Context) -> str:
        return await ctx.call(second_time_lucky, timeout=30 if tried else 1)

    tried = []
    async with project.open(second_time_lucky, parent) as reach:
        assert await reach.run(parent) == "done"


async def test_the_time_and_sleeps_of_any_length_come_back_as_they_were(project, done):
    @agent
    async def nap(ctx: Context) -> None:
        for _ in range(3):
            await ctx.sleep(random.random() / 100 if ctx.attempt == 1 else 3000)
        done.append(await ctx.now())
        if ctx.attempt == 1:
            raise OSError

    before = datetime.now(UTC)
    async with project.open(nap) as reach:
        await reach.run(nap)
    assert before < done[0] == done[1] < datetime.now(UTC)


async def test_a_race_keeps_its_winner_through_an_operator_s_retry_of_changed_code(project, done):
    lost = asyncio.Event()

    @agent
    async def quote(name: str) -> str:
        if name == "air":
            await lost.wait()
        return name

    @agent(retries=0)
    async def trip(ctx: Context) -> str:
        if lost.is_set():
            await ctx.step(done.append, "a new first step")
        tasks = [asyncio.create_task(ctx.call(quote, name)) for name in ("air", "rail")]
        [winner], _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await ctx.step(done.append, winner.result())
        if not lost.is_set():
            raise OSError
        return winner.result()

    async with project.open(quote, trip) as reach:
        task = await reach.submit(trip)
        await until_state(task, "manual_review")
        lost.set()

        async def both_have_ended():
            return len(await task.results(quote)) == 2

        await until(both_have_ended)
        await reach.review.retry(task.id)
        assert await task.result() == "rail"
    assert done == ["rail", "a new first step"]


async def test_the_set_that_asyncio_wait_gives_has_the_same_order_on_a_replay(project, done):
    @agent
    async def each_in_turn(ctx: Context) -> None:
        finished, _ = await asyncio.wait([asyncio.create_task(ctx.step(str, n)) for n in range(8)])
        for task in finished:
            await ctx.step(done.append, task.result())
        if ctx.attempt == 1:
            done.append(finished)  # keeps these tasks' addresses from being used again
            raise OSError

    async with project.open(each_in_turn) as reach:
        await reach.run(each_in_turn)
    assert sorted(done[:-1]) == list("01234567")


async def test_equal_effects_keep_their_order_when_the_clock_has_gone_back(sqlite_project, monkeypatch):
    @agent
    async def collect(ctx: Context) -> list[int]:
        numbers = []
        for _ in range(3):
            numbers.append(await ctx.receive("number"))
            ctx.emit(numbers[-1])
        return numbers

    async def send(number):
        async with sqlite_project.open(collect) as reach:
            task = await reach.submit(collect, key="one")
            await task.send("number", number)
            async for event in task.stream():
                if event.kind == "review" or event.data == number:
                    break
        return task.id

    with monkeypatch.context() as patch:
        patch.setattr("reach_core.calls.connection.Connection.new_id", lambda self: self._ids.new(time.time() + 60))
        await send(1)
    await send(2)
    id = await send(3)
    async with sqlite_project.open(collect) as reach:
        assert await reach.task(id).result() == [1, 2, 3]


async def test_a_gather_can_return_the_cancel_of_one_of_its_tasks(sandbox):
    @agent
    async def both(ctx: Context) -> list[str]:
        unwanted = asyncio.create_task(ctx.receive("stop"))
        await ctx.sleep(0)
        unwanted.cancel()
        results = await ctx.gather(unwanted, ctx.step(len, "abc"), return_exceptions=True)
        return [type(each).__name__ for each in results]

    async with sandbox(both, replay=True) as reach:
        assert await reach.run(both) == ["CancelledError", "int"]
