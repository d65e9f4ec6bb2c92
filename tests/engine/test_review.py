"""What an operator can do, and what follows from it."""

import asyncio
from collections import Counter

import pytest
from pydantic import BaseModel, field_validator

from reach_core import CallFailed, Conflict, Context, Failure, InvalidPayload, NeedsReview, UsageError, agent, pipeline
from tests.support.project import until, until_state


@pytest.fixture
def ran():
    return Counter()


@pytest.fixture
def tree(ran):
    """`total` adds up the halves of some numbers. An odd number goes to review, and a negative one fails."""

    @agent(retries=0)
    async def half(ctx: Context, n: int) -> int:
        ran[n] += 1
        ran[ctx.idempotency_key] += 1
        if n < 0:
            raise Failure("negative")
        if n % 2:
            raise ValueError("odd")
        return n // 2

    @agent
    async def add(ctx: Context, numbers: list[int]) -> int:
        return sum(await ctx.gather(*(ctx.call(half, n) for n in numbers)))

    @agent
    async def total(ctx: Context, numbers: list[int]) -> int:
        return await ctx.call(add, numbers)

    return total, add, half


async def parked(task):
    with pytest.raises(NeedsReview) as raised:
        await task.result()
    return raised.value.message_id


@pytest.mark.parametrize("unload_after", [30, 0])
async def test_an_edited_retry_finishes_the_task_and_runs_no_sibling_again(project, tree, ran, unload_after):
    async with project.open(*tree, worker={"unload_after": unload_after}) as reach, project.open() as operator:
        task = await reach.submit(tree[0], [2, 3, 4])
        id = await parked(task)
        [item] = await operator.review.list()
        assert (item.message_id, item.task_id, item.agent, item.reason) == (id, task.id, "half", "ValueError: odd")
        assert [status.task_id for status in await operator.tasks(state="manual_review")] == [task.id]
        for each in (reach, operator):  # by the agent's type, and by its published schema
            with pytest.raises(InvalidPayload, match="the payload for half is invalid"):
                await each.review.retry(id, payload="thirty")
        await operator.review.retry(id, payload=30, by="ann")
        assert await task.result() == 18
        [action] = (await reach.call(id)).actions
        assert await operator.review.list() == await operator.tasks(state="manual_review") == []
    assert (action.action, action.by) == ("retry", "ann")
    assert action.before == {"state": "manual_review", "payload": 3}
    assert action.after == {"state": "dispatched", "payload": 30}
    assert [ran[each] for each in (2, 3, 4, 30, id, f"{id}-1")] == [1] * 6


async def test_a_result_written_by_hand_goes_on_along_the_pipeline(project, tree):
    half = tree[2]
    async with project.open(chain := pipeline("chain", half, half)) as reach:
        task = await reach.submit(chain, 5)
        id = await parked(task)
        with pytest.raises(InvalidPayload, match="the result for half"):
            await reach.review.complete(id, "four")
        await reach.review.complete(id, 4)
        assert await task.result() == 2


async def test_the_parent_of_a_discarded_call_goes_on(project, tree):
    @agent
    async def careful(ctx: Context) -> str:
        try:
            return str(await ctx.call(tree[2], 1))
        except CallFailed as error:
            return error.code

    async with project.open(careful, *tree) as reach:
        task = await reach.submit(careful)
        await reach.review.discard(id := await parked(task))
        assert await task.result() == "discarded"
        with pytest.raises(Conflict, match="it is cancelled"):
            await reach.review.retry(id)


async def test_retrying_the_cause_of_a_failure_reopens_its_ancestors(project, tree, ran):
    async with project.open(*tree) as reach:
        task = await reach.submit(tree[0], [2, -2, -4])
        for fixed in (20, 40):
            with pytest.raises(CallFailed) as raised:
                await task.result()
            assert raised.value.agent == "half"
            await reach.review.retry(raised.value.message_id, payload=fixed)
        assert await task.result() == 31
        assert await reach.overview.finished_tasks() == {"completed": 1, "failed": 0, "cancelled": 0}
        assert len((await task.trace()).calls) == 5
    assert [ran[n] for n in (2, -2, -4, 20, 40)] == [1] * 5


async def test_retrying_a_failed_task_runs_what_failed_again_and_keeps_the_rest(project, tree, ran):
    async with project.open(*tree) as reach:
        task = await reach.submit(tree[0], [2, -2])
        await until_state(task, "failed")
        add = await until_state(task, "failed", "add")
        await reach.review.retry(add.message_id)
        await until_state(task, "failed")
        await reach.review.retry(add.message_id, payload=[2, 6])
        assert await task.result() == 4
    assert [ran[n] for n in (2, -2, 6)] == [1, 2, 1]


async def test_siblings_that_a_failure_cancelled_run_again_when_it_is_retried(project, tree):
    go = asyncio.Event()

    @agent
    async def slow() -> int:
        await go.wait()
        return 100

    @agent
    async def hasty(ctx: Context) -> int:
        return sum(await asyncio.gather(ctx.call(slow), ctx.call(tree[2], -2)))

    async with project.open(slow, hasty, *tree) as reach:
        task = await reach.submit(hasty)
        await until_state(task, "cancelled", "slow")
        go.set()
        await reach.review.complete((await until_state(task, "failed", "half")).message_id, 1)
        assert await task.result() == 101


async def test_only_rollback_reopens_a_completed_task_and_unchanged_inputs_keep_their_results(project, tree, ran):
    async with project.open(*tree) as reach:
        task = await reach.submit(tree[0], [2, 4])
        assert await task.result() == 3
        first = (await task.trace()).calls[2].message_id
        with pytest.raises(Conflict, match="only rollback reopens it"):
            await reach.review.retry(first)
        await reach.review.rollback(first, payload=20)
        assert await task.result() == 12
    assert [ran[n] for n in (2, 4, 20)] == [1, 1, 1]


async def test_rolling_back_a_stage_runs_the_later_ones_only_if_its_result_changes(project, tree, ran):
    half = tree[2]
    async with project.open(chain := pipeline("chain", half, half, half)) as reach:
        task = await reach.submit(chain, 16)
        assert await task.result() == 2
        await reach.review.rollback(task.id)
        assert await task.result() == 2
        assert [ran[n] for n in (16, 8, 4)] == [2, 1, 1]
        replaced = (await task.trace()).calls[1].message_id
        await reach.review.rollback(task.id, payload=80)
        assert await task.result() == 10
        with pytest.raises(Conflict, match="was replaced"):
            await reach.review.rollback(replaced)


async def test_of_two_people_acting_at_once_one_wins_and_the_other_is_told(project, tree):
    async with project.open(*tree) as reach, project.open() as ann, project.open() as bob:
        task = await reach.submit(tree[0], [1])
        id = await parked(task)
        outcomes = await asyncio.gather(
            ann.review.complete(id, 10, by="ann"), bob.review.complete(id, 20, by="bob"), return_exceptions=True
        )
        winner, told = ("ann", outcomes[1]) if outcomes[0] is None else ("bob", outcomes[0])
        assert isinstance(told, Conflict)
        assert winner in str(told)
        assert await task.result() == {"ann": 10, "bob": 20}[winner]


async def test_an_action_from_a_stale_page_is_refused(project, tree):
    async with project.open(*tree) as reach:
        task = await reach.submit(tree[2], 1)
        await parked(task)
        [seen] = await reach.review.list()
        await reach.review.retry(task.id, by="ann")
        await parked(task)
        with pytest.raises(Conflict, match="ann has moved it"):
            await reach.review.discard(task.id, edition=seen.edition)


async def test_bulk_actions_go_by_agent_and_reason(project):
    broken = True

    def fetch(n: int) -> int:
        if broken:
            raise OSError("timed out") if n % 2 else ValueError("bad")
        return n

    first, second = (agent(name=name, retries=0)(fetch) for name in ("first", "second"))
    async with project.open(first, second) as reach:
        tasks = [await reach.submit(each, n) for each in (first, second) for n in range(4)]
        await asyncio.gather(*map(parked, tasks))
        broken = False
        assert len(await reach.review.retry_all(agent="first", reason="TIMED OUT")) == 2
        assert [await tasks[n].result() for n in (1, 3)] == [1, 3]
        assert len(await reach.review.discard_all(agent="second", reason="exhausted")) == 4
        assert [item.task_id for item in await reach.review.list()] == [tasks[0].id, tasks[2].id]


async def test_parallel_questions_keep_their_own_answers_through_a_restart(project):
    @agent
    async def poll(ctx: Context) -> list[int]:
        return await ctx.gather(*(ctx.ask("How many?", output=int) for _ in range(3)))

    async with project.open(poll) as reach:
        task = await reach.submit(poll)

        async def asked():
            return len(items := await reach.review.list()) == 3 and items

        questions = await until(asked)
    async with project.open() as operator:
        assert {(item.agent, item.reason) for item in questions} == {("poll", "How many?")}
        with pytest.raises(InvalidPayload, match="not of type 'integer'"):
            await operator.review.complete(questions[0].message_id, "lots")
        with pytest.raises(UsageError, match="is a question"):
            await operator.review.retry(questions[0].message_id)
        for position in (2, 0, 1):
            await operator.review.complete(questions[position].message_id, position)
    async with project.open(poll) as reach:
        assert await reach.task(task.id).result() == [0, 1, 2]


async def test_an_answer_that_a_validator_refuses_is_asked_for_again(project):
    class Amount(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def round_figure(cls, cents):
            assert cents % 100 == 0, "whole units only"
            return cents

    @agent
    async def refund(ctx: Context) -> int:
        return (await ctx.ask("How much?", output=Amount)).cents

    async with project.open(refund) as reach:
        task = await reach.submit(refund)
        await reach.review.complete(await parked(task), {"cents": 150})
        [again] = await until(reach.review.list)
        assert "whole units only" in again.reason
        waiting = asyncio.create_task(task.result(wait_for_review=True))
        await reach.review.complete(again.message_id, {"cents": 200})
        assert await waiting == 200


async def test_cancelling_a_task_takes_its_calls_out_of_review(project, tree):
    async with project.open(*tree) as reach:
        task = await reach.submit(tree[0], [1])
        await parked(task)
        await task.cancel()
        assert await reach.review.list() == []
        assert (await task.status()).state == "cancelled"


async def test_results_leave_out_what_a_rollback_replaced(project):
    @agent
    def start(n: int) -> int:
        return n

    @agent
    def tenfold(n: int) -> int:
        return 10 * n

    chain = pipeline("chain", start, tenfold)

    @agent
    async def total(ctx: Context, numbers: list[int]) -> int:
        await ctx.gather(*(ctx.call(chain, n) for n in numbers))
        return sum(await ctx.results(tenfold))

    async with project.open(total, chain) as reach:
        task = await reach.submit(total, [1, 2])
        assert await task.result() == 30
        await reach.review.rollback((await task.trace()).calls[1].message_id, payload=3)
        assert await task.result() == 50
        await reach.review.rollback(task.id, payload=[4, 2])
        assert await task.result() == 60
        assert await task.results(tenfold) == [20, 40]
