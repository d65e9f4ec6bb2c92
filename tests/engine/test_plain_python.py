"""Agents written with everyday asyncio, lambdas and pydantic keep the promises too."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from pydantic import BaseModel

from reach_core import Context, NeedsReview, agent
from tests.support.project import until


class Order(BaseModel):
    count: int

    def total(self) -> int:
        return 10 * self.count


async def test_steps_see_an_edited_payload(sqlite_project):
    Path("1").write_text("one")
    Path("2").write_text("two")

    @agent(retries=0)
    async def work(ctx: Context, order: Order) -> list:
        word = "aB"
        cased = await ctx.step((lambda: word.upper()) if order.count == 1 else (lambda: word.lower()))
        found = [cased, await ctx.step(Path(str(order.count)).read_text), await ctx.step(order.total)]
        if order.count == 1:
            raise ValueError("wrong order")
        return found

    async with sqlite_project.open(work) as reach:
        task = await reach.submit(work, Order(count=1))
        with pytest.raises(NeedsReview):
            await task.result()
        await reach.review.retry(task.id, payload={"count": 2})
        assert await task.result() == ["ab", "two", 20]


async def test_branches_in_line_for_a_semaphore_hold_no_slot(sqlite_project):
    @agent(concurrency=1)
    async def leaves(ctx: Context, depth: int) -> int:
        turn = asyncio.Semaphore(1)

        async def half() -> int:
            async with turn:
                return await ctx.call(leaves, depth - 1)

        return sum(await ctx.gather(half(), half())) if depth else 1

    async with sqlite_project.open(leaves) as reach:
        assert await reach.run(leaves, 2, timeout=20) == 4


async def test_a_call_is_not_unloaded_in_the_middle_of_its_own_work(sqlite_project):
    @agent
    async def work(ctx: Context) -> str:
        reminder = asyncio.create_task(ctx.sleep(3600))
        await asyncio.sleep(0.3)
        reminder.cancel()
        try:
            return await asyncio.wait_for(ctx.ask("Go on?"), 0.3)
        except TimeoutError:
            return "nobody answered"

    async with sqlite_project.open(work) as reach:
        assert await reach.run(work, timeout=20, wait_for_review=True) == "nobody answered"


async def test_partials_and_callable_objects_keep_their_annotations(sqlite_project):
    def times(factor: int, order: Order) -> int:
        return factor * order.count

    class Total:
        async def __call__(self, order: Order) -> int:
            return order.total()

    agents = [agent(name="triple")(partial(times, 3)), agent(name="total")(Total())]
    async with sqlite_project.open(*agents) as reach:
        assert [await reach.run(each, Order(count=2)) for each in agents] == [6, 20]


async def test_a_script_that_forgets_to_serve_a_child_is_told(sqlite_project, caplog):
    @agent
    def child() -> None: ...

    @agent
    async def parent(ctx: Context) -> None:
        await ctx.call(child)

    async with sqlite_project.open(parent) as reach:
        waiting = asyncio.create_task(reach.run(parent))
        await until(lambda: "no live worker serves child" in caplog.text)
        waiting.cancel()
        await asyncio.wait([waiting])


async def test_unloading_loses_no_timeout_and_repeats_no_step_that_raised(sqlite_project):
    tried = []

    def primary() -> None:
        tried.append(1)
        raise OSError

    @agent
    async def impatient(ctx: Context) -> str:
        try:
            async with asyncio.timeout(0.3):
                return await ctx.ask("Go on?")
        except TimeoutError:
            return "nobody answered"

    @agent
    async def forgiving(ctx: Context) -> None:
        with suppress(OSError):
            await ctx.step(primary)
        await ctx.sleep(0.3)

    async with sqlite_project.open(impatient, forgiving, worker={"unload_after": 0}) as reach:
        assert await reach.run(impatient, timeout=20, wait_for_review=True) == "nobody answered"
        await reach.run(forgiving)
    assert tried == [1]


@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_reason_leaves_out_the_input_that_pydantic_quotes(sqlite_project, wrapped):
    @agent(retries=0)
    async def parse(fields: dict) -> None:
        try:
            Order(**fields)
        except ValueError as error:
            raise (RuntimeError(f"no order: {error}") if wrapped else error) from None

    async with sqlite_project.open(parse) as reach:
        with pytest.raises(NeedsReview, match="count: Field required") as raised:
            await reach.run(parse, {"card": "4111"})
    assert "4111" not in raised.value.reason
