"""`session=`, `at=` and `labels=`."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from reach_core import CallFailed, Context, Failure, LimitExceeded, UsageError, agent, pipeline
from reach_core.testing import Sandbox
from tests.support.project import until, until_state


@agent
def echo(text: str) -> str:
    return text


@agent
async def gate(ctx: Context, name: str = "") -> str:
    return await ctx.ask(f"Go on, {name}?")


async def answer(reach):
    [question] = await until(lambda: reach.review.list())
    await reach.review.complete(question.message_id, "yes")


async def test_the_tasks_of_a_session_run_one_at_a_time_in_order(project):
    log = {"ann": [], "bob": []}

    @agent
    async def part(ctx: Context, n: int) -> None:
        await asyncio.sleep(0.002)
        log[ctx.session].append(("end", n))

    @agent
    async def turn(ctx: Context, n: int):
        log[ctx.session].append(("start", n))
        return ctx.handoff(part, n)

    async with project.open(turn, part) as reach, project.open(turn, part):
        tasks = await asyncio.gather(*(reach.submit(turn, n, session=who) for n in range(15) for who in log))
        await asyncio.gather(*(task.result() for task in tasks))
    assert log["ann"] == log["bob"] == [(what, n) for n in range(15) for what in ("start", "end")]


async def test_a_task_in_review_holds_its_session_and_no_other(project):
    async with project.open(gate, echo) as reach:
        first = await reach.submit(gate, session="ann")
        cancelled, last = [await reach.submit(echo, text, session="ann") for text in "ab"]
        await until_state(first, "manual_review")
        assert await reach.run(echo, "c", session="bob") == "c"
        status = await last.status()
        assert (status.state, status.session) == ("created", "ann")
        assert f"task {first.id} (manual_review)" in status.reason
        assert status.behind == first.id
        assert await cancelled.cancel()
        await answer(reach)
        assert await last.result() == "b"
        assert [each.task_id for each in await reach.tasks(session="ann")] == [last.id, cancelled.id, first.id]


async def test_a_reopened_task_joins_the_line_again(project):
    log = []

    @agent
    def inner(ctx: Context) -> None:
        log.append("inner")
        if ctx.attempt == 1:
            raise Failure("not yet")

    @agent
    async def outer(ctx: Context) -> None:
        await ctx.call(inner)

    @agent
    def note() -> None:
        log.append("note")

    async with project.open(outer, inner, gate, note) as reach:
        failed = await reach.submit(outer, session="ann")
        with pytest.raises(CallFailed) as failure:
            await failed.result()
        holder, _ = await reach.submit(gate, session="ann"), await reach.submit(note, session="ann")
        await until_state(holder, "manual_review")
        await reach.review.retry(failure.value.message_id)
        assert holder.id in (await failed.status()).reason
        await answer(reach)
        await failed.result()
    assert log == ["inner", "note", "inner"]


async def test_a_ttl_starts_with_the_turn_and_a_later_task_joins_only_then():
    @agent(ttl_seconds=5)
    async def slow(ctx: Context) -> float:
        await ctx.sleep(100)
        return (await ctx.now()).timestamp()

    async with Sandbox(slow) as reach:
        now = datetime.now(UTC)
        later = await reach.submit(slow, session="ann", at=now + timedelta(days=1))
        assert (await later.status()).reason.startswith(f"waiting until {now + timedelta(days=1):%Y-%m-%dT%H:%M}")
        tasks = [await reach.submit(slow, session="ann") for _ in range(2)]
        ends = [await task.result() - now.timestamp() for task in (*tasks, later)]
        assert ends == pytest.approx([100, 200, 86500], abs=10)


async def test_a_task_waits_until_its_time(project):
    @agent
    async def clock(ctx: Context) -> datetime:
        return await ctx.now()

    async with project.open(clock) as reach:
        at = datetime.now(UTC) + timedelta(seconds=0.5)
        assert await reach.run(clock, at=at) >= at
        assert await reach.run(clock, at=at - timedelta(days=1))


async def test_children_inherit_labels(project):
    @agent
    def leaf(ctx: Context) -> dict[str, str]:
        return dict(ctx.labels)

    @agent
    async def root(ctx: Context) -> dict[str, str]:
        return await ctx.call(leaf)

    async with project.open(root, leaf) as reach:
        assert await reach.run(root, labels={"tenant": "阿克米 = x"}) == {"tenant": "阿克米 = x"}


async def test_listing_by_several_filters_finds_what_looking_at_each_task_would(project):
    random = Random(1)
    async with project.open() as reach:
        for _ in range(150):
            labels = {"a": random.choice("1112"), "b": random.choice("1" * 20 + "2")}
            task = await reach.submit(random.choice([echo, gate]), "x", labels=labels)
            if random.random() < 0.3:
                await task.cancel()
        everything = await reach.tasks(limit=999)
        for labels in ({}, {"a": "1"}, {"b": "2"}, {"a": "2", "b": "1"}, {"a": "1", "b": "2"}, {"a": "3"}):
            for state, name in [(None, None), ("cancelled", None), ("dispatched", "echo"), (None, "gate")]:
                expected = [
                    each
                    for each in everything
                    if labels.items() <= each.labels.items()
                    and state in (None, each.state)
                    and name in (None, each.agent)
                ]
                for limit in (1, 3, 200):
                    assert await reach.tasks(labels=labels, state=state, agent=name, limit=limit) == expected[:limit]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"at": datetime(2030, 1, 1)}, UsageError, "time zone"),
        ({"session": ""}, UsageError, "empty"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, UsageError, "at the latest"),
        ({"labels": ["a"]}, UsageError, "a mapping"),
        ({"session": 7}, UsageError, "is text"),
        ({"labels": {"order": 7}}, UsageError, "is text"),
        ({"labels": {"a=b": "c"}}, UsageError, "cannot name a label"),
        ({"labels": {"a": "x" * 257}}, LimitExceeded, "can have 256"),
        ({"labels": {f"a{n}": "x" for n in range(17)}}, LimitExceeded, "limits.labels = 16"),
    ],
)
async def test_bad_options_are_refused(sqlite_project, options, error, words):
    async with sqlite_project.open() as reach:
        with pytest.raises(error, match=words):
            await reach.submit(echo, "x", **options)
        assert await reach.tasks() == []


async def test_a_key_does_not_reach_into_another_session(sqlite_project):
    async with sqlite_project.open() as reach:
        task = await reach.submit(echo, "x", key="1", session="ann")
        assert (await reach.submit(echo, "x", key="1", session="ann")).id == task.id
        with pytest.raises(UsageError, match="another payload or session"):
            await reach.submit(echo, "x", key="1", session="bob")


@pytest.mark.parametrize("where", ["step", "finally"])
async def test_the_next_task_waits_until_a_cancelled_one_has_stopped(project, where):
    log = []

    def slow() -> None:
        log.append("begun")
        time.sleep(0.4)
        log.append("ended")

    @agent
    async def first(ctx: Context) -> None:
        if where == "step":
            return await ctx.step(slow)
        try:
            log.append("begun")
            return await ctx.sleep(100)
        finally:
            await asyncio.sleep(0.4)
            log.append("ended")

    @agent
    def second() -> None:
        log.append("next")

    async with project.open(first, second) as reach, project.open() as client:
        tasks = [await client.submit(each, session="ann") for each in (first, second)]
        await until(lambda: log)
        await tasks[0].cancel()
        await reach.task(tasks[1].id).result()
    assert log == ["begun", "ended", "next"]


async def test_a_failed_stage_that_is_completed_by_hand_waits_for_its_turn(project):
    @agent
    def broken(text: str) -> str:
        raise Failure("no")

    async with project.open(both := pipeline("both", broken, echo), gate) as reach:
        failed = await reach.submit(both, "a", session="ann")
        await until_state(failed, "failed")
        await until_state(await reach.submit(gate, session="ann"), "manual_review")
        await reach.review.complete(failed.id, "b")
        assert await reach.run(echo, "c") == "c"
        assert (await failed.status()).state == "dispatched"
        await answer(reach)
        assert await failed.result() == "b"


async def test_a_sender_whose_clock_is_ahead_strands_no_task(project, monkeypatch):
    async with project.open(echo) as reach, project.open() as client:
        await client.overview.now()
        clock = client._runtime.connection.clock
        monkeypatch.setattr(clock, "_offset", clock._offset + 0.3)
        assert await reach.task((await client.submit(echo, "a", session="ann")).id).result(30) == "a"
