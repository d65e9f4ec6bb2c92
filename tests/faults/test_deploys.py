"""A controller's code changes while its tasks wait."""

import pytest
from pydantic import BaseModel

from reach_core import Context, NeedsReview, agent
from tests.support.project import until_state


class Order(BaseModel):
    item: str


async def first_version(ctx: Context, item: str) -> str:
    return await ctx.call("price", item) + await ctx.call("approve", item)


async def with_more_work(ctx: Context, item: str) -> str:
    shouted = await ctx.step(str.upper, item)
    return await ctx.call("price", item) + await ctx.call("approve", item) + shouted


async def in_another_order(ctx: Context, item: str) -> str:
    return await ctx.call("approve", item) + await ctx.call("price", item)


async def with_less_work(ctx: Context, item: str) -> str:
    return await ctx.call("price", item)


async def with_another_input_for_a_child(ctx: Context, item: str) -> str:
    return await ctx.call("price", item.upper()) + await ctx.call("approve", item)


async def with_another_type_of_input(ctx: Context, order: Order) -> str:
    return await ctx.call("price", order.item)


async def with_another_type_of_result_from_a_child(ctx: Context, item: str) -> str:
    @agent
    async def price(item: str) -> Order: ...

    return (await ctx.call(price, item)).item


@pytest.fixture
def priced():
    return []


@pytest.fixture
def deploy(project, priced):
    """Leaves a task of the first version waiting for `approve`, and opens a worker with the next version."""
    price = agent(name="price")(lambda item: priced.append(item) or "$")
    approve = agent(name="approve")(lambda item: "!")

    async def deploy(next_version):
        async with project.open(approve):
            pass
        async with project.open(agent(name="shop")(first_version), price) as reach:
            task = await reach.submit("shop", "tea")
            await until_state(task, "dispatched", "approve")
        return task.id, project.open(agent(name="shop")(next_version), price, approve)

    return deploy


async def test_a_version_that_fits_the_journal_finishes_the_task(deploy, priced):
    async def with_more_work_at_the_end(ctx: Context, item: str) -> str:
        return await first_version(ctx, item) + await ctx.step(str.upper, item)

    id, worker = await deploy(with_more_work_at_the_end)
    async with worker as reach:
        assert await reach.task(id).result(timeout=30) == "$!TEA"
    assert priced == ["tea"]


@pytest.mark.parametrize(
    ("version", "result"), [(with_more_work, "$!TEA"), (in_another_order, "!$"), (with_less_work, "$")]
)
async def test_a_version_with_other_steps_goes_to_review_and_a_retry_keeps_what_matches(
    deploy, priced, version, result
):
    id, worker = await deploy(version)
    async with worker as reach:
        with pytest.raises(NeedsReview, match="Recorded, and not asked for: the call to"):
            await reach.task(id).result(timeout=30)
        await reach.review.retry(id)
        assert await reach.task(id).result(timeout=30) == result
    assert priced == ["tea"]


@pytest.mark.parametrize(
    ("version", "named"),
    [
        (with_another_input_for_a_child, "the call to price"),
        (with_another_type_of_input, "the input of shop"),
        (with_another_type_of_result_from_a_child, "the result of price"),
    ],
)
async def test_a_version_that_does_not_fit_sends_the_task_to_review_and_names_why(deploy, priced, version, named):
    id, worker = await deploy(version)
    async with worker as reach:
        with pytest.raises(NeedsReview, match=named) as raised:
            await reach.task(id).result(timeout=30)
        assert (raised.value.agent, priced) == ("shop", ["tea"])


async def test_a_task_that_waits_for_an_agent_that_is_gone_says_so(project, deploy):
    id, _ = await deploy(first_version)
    async with project.open(agent(name="shop")(first_version)) as reach:
        assert "no live worker serves approve" in (await reach.task(id).status()).reason
