"""Caps on steps that run side by side, and record their usage only afterwards."""

import asyncio
import time

import pytest

from reach_core import Context, NeedsReview, agent
from tests.support.project import until


def spender(ran, **usage):
    @agent
    async def spend(ctx: Context, numbers: list[int]) -> list[int]:
        async def ask(number: int) -> int:
            ran.append(number)
            await asyncio.sleep(0.01)
            ctx.record_usage(**usage)
            return number

        return await ctx.gather(*(ctx.step(ask, number) for number in numbers))

    return spend


@pytest.mark.parametrize(
    ("usage", "cap", "raised"),
    [
        ({"input_tokens": 900, "output_tokens": 100}, {"max_tokens_per_task": 4500}, {"max_tokens": 99_000}),
        ({"cost": 1}, {"max_cost_per_task": 4.5}, {"max_cost": 99}),
    ],
)
async def test_parallel_steps_pass_a_cap_by_one_step_and_go_on_under_a_higher_one(project, usage, cap, raised):
    spend, numbers = spender(ran := [], **usage), list(range(30))
    async with project.open(spend, defaults=cap) as reach:
        with pytest.raises(NeedsReview, match=next(iter(cap))) as caught:
            await reach.run(spend, numbers)
        assert len(ran) == 5
        await reach.review.retry(caught.value.message_id, **raised)
        assert await reach.task(caught.value.task_id).result() == numbers
    assert sorted(ran) == numbers


async def test_the_threaded_steps_of_children_on_two_workers_share_the_cap(project):
    ran = []

    @agent(concurrency=3)
    async def child(ctx: Context, number: int) -> None:
        def ask() -> None:
            ran.append(number)
            time.sleep(0.01)
            ctx.record_usage(input_tokens=1000, output_tokens=0)

        await ctx.step(ask)

    @agent(max_tokens_per_task=4500)
    async def parent(ctx: Context) -> None:
        await ctx.gather(*(ctx.call(child, number) for number in range(20)))

    async with project.open(parent, child) as reach, project.open(child):
        task = await reach.submit(parent)

        async def all_have_stopped():
            states = [call.state for call in (await task.trace()).calls[1:]]
            return len(states) == 20 and set(states) == {"completed", "manual_review"}

        await until(all_have_stopped)
    assert len(ran) in (5, 6)  # the second worker's first step reserves nothing


async def test_a_step_that_fails_without_recording_does_not_let_the_rest_loose(sqlite_project):
    ran = []

    @agent(max_tokens_per_task=1500)
    async def spend(ctx: Context) -> None:
        async def ask(number: int) -> None:
            await asyncio.sleep(0.01)
            if number == 0:
                raise ConnectionError
            ran.append(number)
            ctx.record_usage(input_tokens=1000, output_tokens=0)

        await ctx.gather(*(ctx.step(ask, number) for number in range(10)), return_exceptions=True)

    async with sqlite_project.open(spend) as reach:
        with pytest.raises(NeedsReview, match="max_tokens_per_task"):
            await reach.run(spend)
    assert len(ran) == 2


@pytest.mark.parametrize(("first_needs_the_rest", "model_timeout"), [(False, 90), (True, 0.05)])
async def test_steps_that_spend_nothing_still_run_side_by_side(sqlite_project, first_needs_the_rest, model_timeout):
    barrier = asyncio.Barrier(4 if first_needs_the_rest else 3)

    @agent(max_tokens_per_task=10, model_timeout=model_timeout)
    async def meet(ctx: Context) -> list[int]:
        async def arrive(number: int) -> int:
            if number or first_needs_the_rest:
                await barrier.wait()
            return number

        return await ctx.gather(*(ctx.step(arrive, number) for number in range(4)))

    async with sqlite_project.open(meet) as reach:
        assert await reach.run(meet, timeout=30) == [0, 1, 2, 3]


async def test_steps_that_wait_for_their_turn_outlast_their_worker(project):
    ran, is_stuck = [], True

    @agent(max_tokens_per_task=10)
    async def work(ctx: Context) -> list[int]:
        return await ctx.gather(*(ctx.step(note, number, key=str(number)) for number in range(3)))

    async def note(number: int) -> int:
        ran.append(number)
        if is_stuck:
            await asyncio.Event().wait()
        return number

    async with project.open(work, worker={"drain": 0}) as reach:
        task = await reach.submit(work)
        await until(lambda: ran)
    is_stuck = False
    async with project.open(work) as reach:
        assert await reach.task(task.id).result() == [0, 1, 2]
    assert sorted(ran) == [0, 0, 1, 2]
