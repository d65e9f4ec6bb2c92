"""Retries, timeouts, expiry, cancellation and limits."""

import asyncio
import sys
from itertools import pairwise

import pytest

from reach_core import Call, CallFailed, Context, IllegalMove, LimitExceeded, Move, NeedsReview, State, agent
from reach_core.testing import Sandbox
from tests.support.project import until, until_state


@agent
async def forever() -> None:
    await asyncio.Event().wait()


def test_a_move_outside_the_table_is_refused():
    call = Call("1", "1", None, "a", "normal", 0, "1", "a", [Move(State.CREATED, 0)])
    with pytest.raises(IllegalMove, match="from created to completed"):
        call.move(State.COMPLETED, 1)
    call.move(State.MANUAL_REVIEW, 1)
    with pytest.raises(IllegalMove, match="without an operator"):
        call.move(State.COMPLETED, 2)
    assert [move.state for move in call.history] == ["created", "manual_review"]


async def test_only_the_failing_call_is_retried_with_growing_delays_and_then_reviewed(project):
    starts = []

    @agent(retries=3, backoff=0.05)
    async def flaky() -> None:
        raise ConnectionError("down")

    @agent
    async def parent(ctx: Context) -> None:
        starts.append(1)
        await ctx.call(flaky)

    async with project.open(flaky, parent) as reach:
        task = await reach.submit(parent)
        with pytest.raises(NeedsReview, match="ConnectionError: down") as raised:
            await task.result()
        detail = await reach.call(raised.value.message_id)
    history = detail.call.history
    waits = [after.at - move.at for move, after in pairwise(history) if move.code == "error"]
    assert [wait >= least for wait, least in zip(waits, (0.049, 0.099, 0.199), strict=True)] == [True] * 3
    assert (detail.call.attempts, len(detail.tracebacks), starts) == (4, 4, [1])


async def test_a_retry_delay_longer_than_the_lease_runs_once(project):
    attempts = []

    @agent(backoff=1.6)
    async def flaky(ctx: Context) -> None:
        attempts.append(ctx.attempt)
        if ctx.attempt == 1:
            raise OSError

    project.configure(worker={"lease": 0.5})
    async with project.open(flaky) as reach, project.open(flaky):
        await reach.run(flaky)
    assert attempts == [1, 2]


@pytest.mark.parametrize(
    ("fault", "options", "code", "attempts"),
    [
        (lambda: None + 1, {}, "bug", 1),
        (lambda: "not a number", {}, "invalid", 1),
        (lambda: 1 / 0, {"on_exhausted": "fail", "retries": 1}, "exhausted", 2),
        (lambda: sys.exit(3), {"on_exhausted": "fail", "retries": 0}, "exhausted", 1),
    ],
)
async def test_what_fails_a_call(project, fault, options, code, attempts):
    @agent(**options)
    async def faulty() -> int:
        return fault()

    async with project.open(faulty) as reach:
        task = await reach.submit(faulty)
        with pytest.raises(CallFailed) as raised:
            await task.result()
        detail = await reach.call(task.id)
    assert (raised.value.code, detail.call.attempts, detail.reply.intent) == (code, attempts, "error")


async def test_the_timeout_counts_running_and_not_waiting(project):
    @agent
    async def slow() -> None:
        await asyncio.sleep(1)

    @agent(timeout=0.5)
    async def parent(ctx: Context, hang: bool) -> None:
        await ctx.call(slow)
        if hang:
            await asyncio.Event().wait()

    async with project.open(slow, parent) as reach:
        fine, hung = await reach.submit(parent, False), await reach.submit(parent, True)
        await fine.result()
        with pytest.raises(NeedsReview, match=r"timeout = 0\.5"):
            await hung.result()


@pytest.mark.parametrize("unload_after", [30, 0])
async def test_a_late_gather_goes_to_review_and_its_children_run_on(project, unload_after):
    go, ran = asyncio.Event(), []

    @agent
    async def late() -> str:
        ran.append(1)
        await go.wait()
        return "at last"

    @agent
    async def parent(ctx: Context) -> list[str]:
        return await ctx.gather(ctx.call(late), timeout=1.2)

    async with project.open(late, parent, worker={"unload_after": unload_after}) as reach:
        task = await reach.submit(parent)
        with pytest.raises(NeedsReview, match=r"waiting for late \(\w+\)"):
            await task.result()
        go.set()
        await until_state(task, "completed", "late")
        await reach.review.retry(task.id)
        assert await task.result() == ["at last"]
    assert ran == [1]


async def test_a_gather_that_raised_its_timeout_raises_it_again_on_replay(project):
    go, turns = asyncio.Event(), []

    @agent
    async def late() -> None:
        await go.wait()

    @agent(backoff=0.2)
    async def parent(ctx: Context) -> None:
        try:
            await ctx.gather(ctx.call(late), timeout=0.1, on_timeout="raise")
        except TimeoutError:
            turns.append(ctx.attempt)
        go.set()
        if ctx.attempt == 1:
            raise OSError

    async with project.open(late, parent) as reach:
        await reach.run(parent)
    assert turns == [1, 2]


async def test_a_gather_s_clock_stops_while_a_child_is_in_review():
    @agent
    async def child(ctx: Context) -> str:
        answer = await ctx.ask("Yes?")
        await ctx.sleep(50 if answer == "quick" else 200)
        return answer

    @agent
    async def parent(ctx: Context) -> list[str]:
        return await ctx.gather(ctx.call(child), timeout=100)

    async def answered_after_a_day(answer, then):
        task = await reach.submit(parent)
        [question] = await until(reach.review.list)
        await reach.advance(86_400)
        clock = reach._runtime.connection.clock
        await until(lambda: (clock.next_timer or 0) > clock.now() + 3000)  # the gather has seen the review
        await reach.review.complete(question.message_id, answer)

        async def child_sleeps():
            return (await task.trace()).calls[1].history[-1].code == "sleep"

        await until(child_sleeps)
        await reach.advance(then)
        return await task.result(30)

    async with Sandbox(child, parent, skip_waits=False) as reach:
        assert await answered_after_a_day("quick", then=51) == ["quick"]
        with pytest.raises(NeedsReview, match="past its timeout of 100 s"):
            await answered_after_a_day("slow", then=101)


async def test_a_call_that_is_not_started_in_time_expires_without_any_worker(project):
    parked = agent(name="parked", ttl_seconds=0.05)(lambda: None)
    dropped = agent(name="dropped", ttl_seconds=0.05, on_expiry="drop")(lambda: None)
    async with project.open() as reach:
        first, second = await reach.submit(parked), await reach.submit(dropped)
        with pytest.raises(NeedsReview, match=r"not started within ttl_seconds = 0\.05"):
            await first.result()
        with pytest.raises(CallFailed, match="not started"):
            await second.result()
        urgent, ordinary = await reach.submit(forever, priority="high"), await reach.submit(forever)
        assert [(await reach.call(task.id)).request.ttl_seconds for task in (urgent, ordinary)] == [60, None]


async def test_cancelling_stops_a_whole_tree_on_another_worker(project):
    running = set()

    @agent
    async def node(ctx: Context, depth: int) -> None:
        if depth < 2:
            await ctx.gather(*(ctx.call(node, depth + 1) for _ in range(3)))
        running.add(ctx.message_id)
        try:
            await asyncio.Event().wait()
        finally:
            running.discard(ctx.message_id)

    async with project.open(node), project.open() as client:
        task = await client.submit(node, 0)
        await until(lambda: len(running) == 9)
        assert await task.cancel()
        assert not await task.cancel()
        assert [call.state for call in (await task.trace()).calls] == ["cancelled"] * 13
        await until(lambda: not running)
        with pytest.raises(CallFailed, match="cancelled by"):
            await task.result()
        assert await client.overview.backlogs() == []


@pytest.mark.parametrize("first", ["cancel", "complete"])
async def test_of_cancel_and_complete_the_first_commit_wins(project, first, monkeypatch):
    """Both commits are built from the same running call, and the loser's is held back until the winner's is in."""
    started, finish, is_held, go = (asyncio.Event() for _ in range(4))

    @agent
    async def quick() -> str:
        started.set()
        await finish.wait()
        return "done"

    def hold_back(reach, state):
        exchange = reach._runtime.store.exchange

        async def held(batch):
            if f'"state":"{state}"' in repr(batch.changes):
                is_held.set()
                await go.wait()
            return await exchange(batch)

        monkeypatch.setattr(reach._runtime.store, "exchange", held)

    async with project.open(quick) as worker, project.open() as client:
        task = await client.submit(quick)
        await started.wait()
        if first == "cancel":
            hold_back(worker, "completed")
            finish.set()
            await is_held.wait()
            assert await task.cancel()
            go.set()
        else:
            hold_back(client, "cancelled")
            cancelling = asyncio.create_task(task.cancel())
            await is_held.wait()
            finish.set()
            assert await worker.task(task.id).result() == "done"
            go.set()
            assert not await cancelling
        await worker.stop_serving()
        expected = ("cancelled", []) if first == "cancel" else ("completed", ["done"])
        assert ((await task.status()).state, await task.results(quick)) == expected


async def test_children_do_not_outlive_a_parent_that_returns(project):
    @agent
    async def parent(ctx: Context) -> str:
        abandoned = asyncio.create_task(ctx.call(forever))
        await ctx.sleep(0.05)
        return str(abandoned.done())

    async with project.open(forever, parent) as reach:
        task = await reach.submit(parent)
        assert await task.result() == "False"
        await until_state(task, "cancelled", "forever")


async def test_run_s_timeout_cancels_and_result_s_only_stops_waiting(project):
    async with project.open(forever, worker={"drain": 0}) as reach:
        with pytest.raises(TimeoutError, match="is cancelled"):
            await reach.run(forever, timeout=0.05)
        task = await reach.submit(forever)
        await until_state(task, "processing")
        with pytest.raises(TimeoutError):
            await task.result(timeout=0.05)
        assert [status.state for status in await reach.tasks()] == ["processing", "cancelled"]


async def test_each_limit_is_named_when_it_is_passed(project):
    @agent
    async def grow(ctx: Context, way: str) -> object:
        if way == "deep":
            return await ctx.call(grow, way)
        if way == "wide":
            return await ctx.gather(*(ctx.call(grow, "leaf") for _ in range(20)))
        if way == "long":
            return ctx.handoff(grow, way)
        return {"big": "x" * 2000, "nested": [[[[[["]]]]]]"]]]]]], "leaf": "[[[[[[[["}[way]

    limits = {"payload_bytes": 1000, "payload_depth": 5, "tree_depth": 4, "tree_calls": 10}
    named = {"deep": "tree_depth", "wide": "tree_calls", "long": "tree_calls", "big": "payload_bytes"}
    async with project.open(grow, limits=limits) as reach:
        with pytest.raises(LimitExceeded, match="payload_bytes"):
            await reach.submit(grow, "x" * 1000)
        for way, limit in (named | {"nested": "payload_depth"}).items():
            task = await reach.submit(grow, way)
            with pytest.raises(CallFailed, match=f"limits.{limit}"):
                await task.result()
            assert len((await task.trace()).calls) <= 10
