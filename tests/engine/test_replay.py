"""Nothing recorded runs twice, and no call gets another's result."""

import asyncio
import itertools
import random
from datetime import UTC, datetime
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field

from reach_core import CallFailed, Context, NeedsReview, agent
from tests.support.project import until


class Note(BaseModel):
    text: str
    tags: set[str]


VALUES = [
    (datetime, datetime(2027, 1, 2, 3, 4, 5, 678, tzinfo=UTC)),
    (Note, Note(text="会议纪要", tags={"a", "b"})),
    (list[int], []),
    (int, 2**63),
    (str, '中文 "quoted" \U0001f600 \x00'),
    (float, float("inf")),
    (bytes, b"\xff\x00"),
    (Any, None),
]


async def test_values_come_back_the_same_on_first_run_and_on_replay(project):
    seen, executions = [], itertools.count()

    def echoing(position, kind):
        def echo(value):
            next(executions)
            return value

        echo.__annotations__ = {"value": kind, "return": kind}
        return agent(name=f"echo{position}")(echo)

    echoes = [echoing(position, kind) for position, (kind, _) in enumerate(VALUES)]

    @agent
    async def parent(ctx: Context) -> None:
        for echo, (_, value) in zip(echoes, VALUES, strict=True):
            seen.extend([await ctx.call(echo, value), await ctx.step(echo.function, value)])
        if ctx.attempt == 1:
            raise OSError("try again")

    async with project.open(parent, *echoes) as reach:
        await reach.run(parent)
    assert seen == [value for _, value in VALUES for _ in "ab"] * 2
    assert next(executions) == 2 * len(VALUES)


async def test_a_value_without_a_type_is_refused_naming_the_annotation(project):
    @agent
    async def untyped(ctx: Context, named: bool) -> str:
        return str(await (ctx.step(datetime.now, output=datetime) if named else ctx.step(datetime.now)))[:2]

    async with project.open(untyped) as reach:
        with pytest.raises(CallFailed, match="`-> datetime`"):
            await reach.run(untyped, False)
        assert await reach.run(untyped, True) == "20"


async def test_equal_calls_in_different_branches_keep_their_own_results(project):
    numbers, seen = itertools.count(), []

    @agent
    async def draw() -> int:
        return next(numbers)

    @agent
    async def parent(ctx: Context) -> None:
        async def branch(position):
            await asyncio.sleep(0.03 * (position if ctx.attempt == 1 else 3 - position))
            return await ctx.call(draw)

        seen.append(await ctx.gather(*map(branch, range(4))))
        if ctx.attempt == 1:
            raise OSError

    async with project.open(draw, parent) as reach:
        await reach.run(parent)
    assert seen[0] == seen[1]
    assert next(numbers) == 4


async def test_calls_made_in_another_order_still_match_by_input(project):
    ran = []

    @agent
    async def child(n: int) -> int:
        ran.append(n)
        return n

    @agent
    async def parent(ctx: Context) -> bool:
        order = [1, 2, 3] if ctx.attempt == 1 else [4, 3, 2, 1]
        results = await ctx.gather(*(ctx.call(child, n) for n in order))
        if ctx.attempt == 1:
            raise OSError
        return results == order

    async with project.open(child, parent) as reach:
        assert await reach.run(parent)
    assert sorted(ran) == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["call", "step", "closure"])
async def test_an_input_that_changes_on_replay_goes_to_review_and_a_retry_lifts_that(project, kind):
    charged = []

    @agent
    def charge(stamp: float) -> None:
        charged.append(stamp)

    @agent
    async def parent(ctx: Context) -> str:
        stamp = random.random()
        if kind == "closure":
            await ctx.step(lambda: charge.function(stamp))
        else:
            await (ctx.call(charge, stamp) if kind == "call" else ctx.step(charge.function, stamp))
        if ctx.attempt == 1:
            raise OSError
        return "done"

    async with project.open(charge, parent) as reach:
        task = await reach.submit(parent)
        with pytest.raises(NeedsReview, match="got an input that matches none of the 1 recorded"):
            await task.result()
        assert len(charged) == 1
        await reach.review.retry(task.id)
        assert await task.result() == "done"
        assert len(charged) == 2


async def test_a_key_stands_in_for_an_input_that_changes(project):
    charged = []

    @agent
    async def parent(ctx: Context) -> None:
        await ctx.step(charged.append, random.random(), key="the charge")
        if ctx.attempt == 1:
            raise OSError

    async with project.open(parent) as reach:
        await reach.run(parent)
    assert len(charged) == 1


async def test_an_exception_that_the_agent_went_on_from_is_raised_again_and_its_step_does_not_run(project):
    ran = []

    def send(to: str) -> str:
        ran.append(to)
        if ran == ["ann"]:
            raise OSError
        return to

    @agent
    async def parent(ctx: Context) -> list[str]:
        sent = await ctx.gather(ctx.step(send, "ann"), return_exceptions=True)
        sent.append(await ctx.step(send, "bob"))
        if ctx.attempt == 1:
            raise OSError
        return list(map(repr, sent))

    async with project.open(parent) as reach:
        assert await reach.run(parent) == ["OSError()", "'bob'"]
    assert ran == ["ann", "bob"]


async def test_an_unloaded_parent_holds_no_lease_and_replays_once_for_a_whole_gather(project):
    starts, release = [], [asyncio.Event() for _ in range(5)]

    @agent
    async def child(n: int) -> int:
        await release[n].wait()
        return n

    @agent
    async def parent(ctx: Context) -> list[int]:
        starts.append(ctx.attempt)
        return await ctx.gather(*(ctx.call(child, n) for n in range(5)))

    async with project.open(child, parent, worker={"unload_after": 0}) as reach:
        task = await reach.submit(parent)

        async def held():
            return {backlog.agent for backlog in await reach.overview.backlogs()}

        async def unloaded():
            return await held() == {"child"}

        await until(unloaded)
        assert (await task.status()).reason == "waiting for child ×5"
        for n, event in enumerate(release):
            event.set()

            async def recorded(n=n):
                return len(await task.results(child)) > n

            await until(recorded)
        assert await task.result() == [0, 1, 2, 3, 4]
    assert starts == [1, 1]


async def test_children_that_end_while_their_parents_unload_always_wake_them(project):
    @agent
    async def child(delay: float) -> int:
        await asyncio.sleep(delay)
        return 1

    @agent
    async def parent(ctx: Context, delay: float) -> int:
        async def two():
            return await ctx.call(child, delay) + await ctx.call(child, delay / 2)

        return sum(await ctx.gather(two(), ctx.call(child, delay)))

    async with project.open(child), project.open(parent, worker={"unload_after": 0}) as reach:
        assert await asyncio.gather(*(reach.run(parent, n / 400) for n in range(60))) == [3] * 60


async def test_a_sleep_survives_its_worker_and_does_not_start_over(project):
    @agent
    async def nap(ctx: Context) -> None:
        await ctx.sleep(0.5 + random.random() / 10)

    async with project.open(nap, worker={"unload_after": 0}) as reach:
        task = await reach.submit(nap)

        async def has_fallen_asleep():  # by its history, since it may be awake again before anyone looks
            return "sleep" in [move.code for move in (await task.trace()).calls[0].history]

        await until(has_fallen_asleep)
    async with project.open(nap, worker={"unload_after": 0}) as reach:
        await reach.task(task.id).result()
        [call] = (await reach.task(task.id).trace()).calls
    assert call.history[-1].at - call.created_at >= 0.5
    assert call.attempts == 1
    assert [move.code for move in call.history].count("sleep") <= 2


async def test_telling_steps_apart_does_not_use_up_an_iterator(sqlite_project):
    @agent
    async def add(ctx: Context) -> list[int]:
        captured = iter([1, 2])
        return [await ctx.step(lambda: sum(captured)), await ctx.step(sum, iter([3, 4]), key="passed")]

    async with sqlite_project.open(add) as reach:
        assert await reach.run(add) == [3, 7]


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda units: units * 100)]


class Hidden(BaseModel):
    note: str = Field("", exclude=True)


class Either(BaseModel):
    body: str | bytes


class Score(BaseModel):
    best: float | None
    label: Annotated[str, AfterValidator(str.lower)] = ""
    extra: Any = None


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (Price(cents=1), "would change each time it is read"),
        (Hidden(note="kept?"), "exclude=True"),
        (Score(best=float("inf")), "NaN or infinity"),
        ({"mean": float("nan")}, "NaN or infinity"),
        (Score(best=1, label="Fine", extra=(1, 2)), None),
        (Hidden(), None),
        (Either(body=b"hi"), "another member of its union"),
        (Either(body="hi"), None),
    ],
)
async def test_a_value_that_would_come_back_changed_is_refused(sqlite_project, value, complaint):
    give = agent(name="give", output=type(value))(lambda: value)
    async with sqlite_project.open(give) as reach:
        if complaint:
            with pytest.raises(CallFailed, match=complaint):
                await reach.run(give)
        else:
            assert (await reach.run(give)).model_dump_json() == value.model_dump_json()
