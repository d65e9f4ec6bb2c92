"""`ctx.spawn`."""

from datetime import UTC, datetime, timedelta

import pytest

from reach_core import CallFailed, Context, NeedsReview, agent
from reach_core.testing import Sandbox
from tests.support.project import until


@agent
def survey(ctx: Context, number: int) -> list:
    return [number, dict(ctx.labels), ctx.session]


@agent
async def order(ctx: Context, wait: float = 0) -> str:
    return await ctx.spawn(survey, 7, at=datetime.now(UTC) + timedelta(seconds=wait), labels={"kind": "survey"})


async def test_a_task_is_spawned_once_and_outlives_its_parent():
    async with Sandbox(order, survey, replay=True) as reach:
        parent = await reach.submit(order, 7 * 86400, session="ann", labels={"tenant": "acme"})
        spawned = reach.task(await parent.result())
        assert await spawned.result() == [7, {"tenant": "acme", "kind": "survey"}, None]
        assert reach.skipped > 6 * 86400
        listed = await reach.tasks(labels={"tenant": "acme"})
        assert [(each.task_id, each.spawned_by, each.calls) for each in listed] == [
            (spawned.id, parent.id, 1),
            (parent.id, None, 1),
        ]


async def test_a_line_of_spawns_ends_at_tree_calls(project):
    @agent
    async def again(ctx: Context, n: int) -> str:
        return await ctx.spawn("again", n + 1)

    async with project.open(again, limits={"tree_calls": 4}) as reach:
        id = await reach.run(again, 0)
        with pytest.raises(CallFailed, match="tree_calls = 4"):
            while True:
                id = await reach.task(id).result()
        assert len(await reach.tasks()) == 4


async def test_spawned_tasks_share_a_cap_that_outlasts_the_first_task(project):
    def spend(ctx: Context) -> None:
        ctx.record_usage(input_tokens=60, output_tokens=0)

    @agent
    async def later(ctx: Context) -> str:
        await ctx.receive("go")
        await ctx.step(lambda: spend(ctx))
        await ctx.step(lambda: spend(ctx))
        return "spent"

    @agent(max_tokens_per_task=100)
    async def first(ctx: Context) -> str:
        await ctx.step(lambda: spend(ctx))
        return await ctx.spawn(later)

    async def is_deleted():
        return not await reach.tasks(agent="first")

    async with project.open(first, later, retention=0.2) as reach:
        spawned = reach.task(await reach.run(first))
        await until(is_deleted)
        await spawned.send("go")
        with pytest.raises(NeedsReview, match="120 tokens"):
            await spawned.result()
    async with project.open(first, later) as reach:  # with a retention that leaves time to read the result
        await reach.review.retry(spawned.id, max_tokens=500)
        assert await reach.task(spawned.id).result() == "spent"


async def test_a_worker_for_its_own_tasks_leaves_spawned_ones_to_others(project):
    async with project.open() as reach:
        await reach.serve([order, survey], tasks=[])
        spawned = reach.task(await reach.run(order))
        assert await reach.run(survey, 1)  # which was queued behind it
        assert (await spawned.status()).state == "dispatched"
