"""A value that the store cannot take as it is must not strand or damage its call."""

from decimal import Decimal
from math import nan

import pytest
from tenacity import AsyncRetrying, wait_fixed

from reach_core import CallFailed, Context, agent
from reach_core.extend import EffectKind, effect


async def test_tenacity_can_pause_with_a_recorded_sleep(sandbox, done):
    def fetch() -> str:
        done.append("tried")
        if len(done) == 1:
            raise ConnectionError
        return "page"

    @agent
    async def persistent(ctx: Context) -> str:
        retrying = AsyncRetrying(sleep=ctx.sleep, wait=wait_fixed(60))  # which passes a subclass of float
        return await retrying(ctx.step, fetch)

    async with sandbox(persistent, replay=True) as reach:
        assert await reach.run(persistent, timeout=30) == "page"
    assert done == ["tried", "tried"]


async def test_usage_may_be_any_kind_of_number(sandbox):
    @agent
    async def spend(ctx: Context) -> None:
        await ctx.step(
            lambda: ctx.record_usage(input_tokens=12.0, output_tokens=Decimal(3), cost=Decimal("0.25"), model=None)
        )

    async with sandbox(spend, replay=True) as reach:
        task = await reach.submit(spend)
        await task.result(30)
        usage = (await reach.call(task.id)).call.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (12, 3, 0.25)


@pytest.mark.parametrize("usage", [{"input_tokens": "many"}, {"cached_tokens": -1}, {"cost": nan}])
async def test_usage_that_makes_no_sense_is_refused(sandbox, usage):
    @agent
    async def spend(ctx: Context) -> None:
        ctx.record_usage(**usage)

    async with sandbox(spend) as reach:
        with pytest.raises(CallFailed, match=f"record_usage.*{next(iter(usage))}"):
            await reach.run(spend, timeout=30)


async def test_a_call_whose_journal_cannot_be_written_fails(project):
    @agent
    async def careless(ctx: Context) -> None:
        async with effect(ctx, EffectKind("lock"), "the lock") as lock:
            lock.state["handle"] = object()
            await lock.save()

    async with project.open(careless) as reach:
        with pytest.raises(CallFailed, match=r"could not be stored.*object") as raised:
            await reach.run(careless, timeout=30)
    assert raised.value.code == "bug"
