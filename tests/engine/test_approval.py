"""`approval = true`: nothing but `approve` starts the call, and only with the payload that was approved."""

import pytest

from reach_core import CallFailed, Conflict, Context, Failure, NeedsReview, agent, pipeline
from reach_core.protocol import keys
from reach_core.storage import Batch, Want
from reach_core.testing import Sandbox
from tests.support.project import until


@pytest.fixture
def refund():
    @agent
    def refund(cents: int) -> int:
        refund.paid.append(cents)
        if cents == 13:
            raise Failure("unlucky")
        return cents

    refund.paid = []
    return refund


def serving(project, *agents, **settings):
    """The option is in the worker's configuration only."""
    return project.open(*agents, agents={"refund": {"approval": True}}, **settings)


async def waits_for_approval(task):
    with pytest.raises(NeedsReview) as stopped:
        await task.result()
    assert stopped.value.code == "approval"
    return stopped.value.message_id


async def test_only_approve_starts_it(project, refund):
    async with serving(project, refund), project.open() as client:
        task = await client.submit(refund, 50)
        id = await waits_for_approval(task)
        assert await client.review.retry_all() == []
        for action in (client.review.retry, client.review.rollback):
            with pytest.raises(Conflict, match="waits for approval"):
                await action(id)
        assert refund.paid == []
        await client.review.approve(id, payload=40, by="ann")
        assert (await task.result(), refund.paid) == (40, [40])
        detail = await client.call(id)
        assert (detail.call.attempts, [(a.action, a.by) for a in detail.actions]) == (1, [("approve", "ann")])


async def test_an_edit_or_a_rollback_needs_approval_again_and_a_plain_retry_does_not(project, refund):
    async with serving(project, refund) as reach:
        task = await reach.submit(refund, 13)
        await reach.review.approve(await waits_for_approval(task))
        for payload in (13, 500):
            with pytest.raises(CallFailed):
                await task.result()
            await reach.review.retry(task.id, payload=payload)
        await reach.review.approve(await waits_for_approval(task))
        assert await task.result() == 500
        await reach.review.rollback(task.id)
        await waits_for_approval(task)
    assert refund.paid == [13, 13, 500]


async def test_a_worker_that_dies_before_it_has_looked_grants_nothing(project, refund):
    async with project.open() as client:
        task = await client.submit(refund, 50)
        async with project.open() as dying:
            want = Want([keys.queue("refund", "normal", new=True)], 1)
            assert (await dying._runtime.store.exchange(Batch("dying", 1, 0.01, [], [want]))).claims
        async with serving(project, refund, worker={"lease": 0.5}):
            await waits_for_approval(task)
    assert refund.paid == []


async def test_a_denial_reaches_the_caller(refund):
    @agent
    async def desk(ctx: Context) -> str:
        try:
            return str(await ctx.call(refund, 50))
        except CallFailed as error:
            return error.code

    async with Sandbox(desk, refund, agents={"refund": {"approval": True}}) as reach:
        task = await reach.submit(desk)
        id = await waits_for_approval(task)
        [notice] = await until(lambda: reach.notices)
        assert (notice.kind, notice.command) == ("approval", f"reach review approve {id}")
        await reach.review.discard(id)
        assert (await task.result(), refund.paid) == ("discarded", [])


async def test_a_pipeline_is_approved_before_its_first_stage(refund):
    async with Sandbox(twice := pipeline("twice", refund, refund, approval=True)) as reach:
        task = await reach.submit(twice, 5)
        id = await waits_for_approval(task)
        assert refund.paid == []
        await reach.review.approve(id)
        assert await task.result() == 5


async def test_a_question_cannot_be_approved():
    @agent
    async def asking(ctx: Context) -> str:
        return await ctx.ask("Well?")

    async with Sandbox(asking) as reach:
        await reach.submit(asking)
        [question] = await until(reach.review.list)
        with pytest.raises(Conflict, match="needs no approval"):
            await reach.review.approve(question.message_id)


async def test_the_worker_enforces_a_pipelines_approval_for_every_stage(project, refund):
    twice = pipeline("twice", refund, refund)
    async with project.open(twice, agents={"twice": {"approval": True}}), project.open() as client:
        task = await client.submit(twice, 5)
        await client.review.complete(await waits_for_approval(task), 6)
        await client.review.approve(second := await waits_for_approval(task))
        assert await task.result() == 6
        await client.review.rollback(second, payload=999)
        await waits_for_approval(task)
    assert refund.paid == [6]
