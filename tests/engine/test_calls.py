"""Calls, children, handoffs and pipelines."""

import asyncio
import threading
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel, SecretStr

from reach_core import (
    CallFailed,
    Context,
    Failure,
    Handoff,
    InvalidPayload,
    NotFound,
    UnknownAgent,
    UsageError,
    agent,
    pipeline,
)
from tests.support.project import until, until_state


class Point(BaseModel):
    x: int
    when: datetime


@agent
async def double(n: int) -> int:
    return 2 * n


@agent
async def describe(n: int) -> str:
    return f"got {n}"


async def test_a_result_comes_back_as_its_type(project):
    @agent
    async def shift(point: Point) -> Point:
        return Point(x=point.x + 1, when=point.when)

    when = datetime(2027, 1, 2, tzinfo=UTC)
    async with project.open(shift) as reach:
        assert await reach.run(shift, Point(x=1, when=when)) == Point(x=2, when=when)
        assert await reach.run("shift", {"x": 1, "when": when}) == {"x": 2, "when": "2027-01-02T00:00:00Z"}


async def test_no_payload_gives_the_parameter_s_default(sqlite_project):
    @agent
    async def greet(name: str = "world") -> str:
        return name

    async with sqlite_project.open(greet) as reach:
        assert [await reach.run(greet), await reach.run(greet, "ann")] == ["world", "ann"]


async def test_a_plain_function_runs_in_a_thread(project):
    @agent
    def where() -> str:
        return threading.current_thread().name

    async with project.open(where) as reach:
        assert await reach.run(where) != threading.current_thread().name


@pytest.mark.parametrize("max_waiting", [1000, 0])
async def test_one_slot_serves_five_controllers_of_three_children_and_a_grandchild(project, max_waiting):
    running = peak = 0

    @agent(concurrency=1)
    async def node(ctx: Context, depth: int) -> int:
        nonlocal running, peak
        peak = max(peak, running := running + 1)
        await asyncio.sleep(0.001)
        running -= 1
        return 1 + sum(await ctx.gather(*(ctx.call(node, depth + 1) for _ in range([3, 1, 0][depth]))))

    async with project.open(node, worker={"max_waiting": max_waiting}) as reach:
        assert await asyncio.gather(*(reach.run(node, 0) for _ in range(5))) == [7] * 5
    assert peak == 1


async def test_asyncio_s_own_gather_and_task_groups_hold_no_slot_either(project):
    @agent(concurrency=1)
    async def node(ctx: Context, depth: int) -> int:
        if depth == 0:
            return sum(await asyncio.gather(ctx.call(node, 1), ctx.call(node, 1)))
        if depth == 1:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(ctx.call(node, 2)) for _ in range(2)]
            return sum(task.result() for task in tasks)
        return 1

    async with project.open(node) as reach:
        assert await reach.run(node, 0) == 4


async def test_one_agent_called_twice_gives_two_results(project):
    counter = iter(range(10))

    @agent
    async def draw(_: str) -> int:
        return next(counter)

    @agent
    async def twice(ctx: Context, text: str) -> list[int]:
        assert [await ctx.call(draw, "same"), await ctx.call(draw, "same")] == await ctx.results(draw)
        return await ctx.results(draw)

    async with project.open(draw, twice) as reach:
        task = await reach.submit(twice, "")
        assert await task.result() == await task.results(draw) == [0, 1]


async def test_an_empty_gather_gives_an_empty_list(project):
    @agent
    async def nothing(ctx: Context) -> list[int]:
        return await ctx.gather()

    async with project.open(nothing) as reach:
        assert await reach.run(nothing) == []


async def test_tasks_submitted_before_any_worker_exists_run(project):
    async with project.open() as client:
        task = await client.submit(double, 21)
        status = await task.status()
        assert (status.state, status.reason[:28]) == ("dispatched", "no live worker serves double")
        async with project.open(double):
            assert await task.result() == 42


async def test_a_pipeline_crosses_workers_and_shows_in_order(project):
    chain = pipeline("chain", double, pipeline("inner", double, double), "describe")
    async with project.open(describe), project.open(chain) as reach, project.open() as client:
        assert await reach.run(chain, 1) == "got 8"
        task = await client.submit("chain", 2)
        assert await task.result() == "got 16"
        calls = (await task.trace()).calls
        assert [call.agent for call in calls] == ["double", "double", "double", "describe"]
        assert {(call.depth, call.parent_message_id, call.state) for call in calls} == {(0, None, "completed")}
        second = await client.call(calls[1].message_id)
        assert (second.request.from_agent, second.request.route) == ("double", ("double", "describe"))
        assert (bytes(second.request.payload), second.reply.intent) == (b"4", "response")


async def test_a_stage_whose_worker_has_never_run_waits_for_it(project):
    async with project.open(double) as reach:
        task = await reach.submit(pipeline("chain", double, describe), 1)
        await until_state(task, "dispatched", "describe")
        async with project.open(describe):
            assert await task.result() == "got 2"


async def test_a_handoff_answers_the_same_caller(project):
    @agent
    async def triage(ctx: Context, n: int) -> str | Handoff[str]:
        return ctx.handoff(describe, n) if n else "nothing"

    @agent
    async def desk(ctx: Context, n: int) -> list[str]:
        return [await ctx.call(triage, n), await ctx.call(triage, 0), str(ctx.task_input)]

    async with project.open(triage, describe, desk) as reach:
        task = await reach.submit(desk, 3)
        assert await task.result() == ["got 3", "nothing", "3"]
        calls = (await task.trace()).calls
        assert [(call.agent, call.depth) for call in calls[1:3]] == [("triage", 1), ("describe", 1)]
        assert calls[2].parent_message_id == task.id


async def test_a_lane_is_the_one_asked_for_else_the_agent_s_else_the_parent_s(project):
    @agent(priority="low")
    async def slow(n: int) -> int:
        return n

    @agent
    async def parent(ctx: Context) -> None:
        await ctx.call(slow, 1, priority="normal")
        await ctx.call(slow, 1)
        await ctx.call(double, 1)

    async with project.open(slow, parent, double) as reach:
        task = await reach.submit(parent, priority="high")
        await task.result()
        assert [call.lane for call in (await task.trace()).calls] == ["high", "normal", "low", "high"]


async def test_a_key_gives_the_same_task_and_refuses_another_payload(project):
    async with project.open(double) as reach, project.open() as other:
        tasks = await asyncio.gather(*(each.submit(double, 1, key="今天") for each in (reach, other) * 3))
        assert len({task.id for task in tasks}) == 1
        assert await reach.run(double, 1, key="今天") == 2
        assert (await reach.find("double", "今天")).id == tasks[0].id
        with pytest.raises(UsageError, match="another payload"):
            await reach.submit(double, 2, key="今天")
        assert len(await reach.tasks()) == 1


async def test_gather_waits_for_all_and_raises_the_first_failure_in_argument_order(project):
    finished = []

    @agent
    async def child(n: int) -> int:
        await asyncio.sleep(0.1 - n / 30)
        finished.append(n)
        if n:
            raise Failure(f"no {n}")
        return n

    @agent
    async def parent(ctx: Context, keep: bool) -> list[str]:
        results = await ctx.gather(*(ctx.call(child, n) for n in range(3)), return_exceptions=keep)
        return [getattr(result, "reason", str(result)) for result in results]

    async with project.open(child, parent) as reach:
        with pytest.raises(CallFailed, match=r"child \(\w+\): no 1"):
            await reach.run(parent, False)
        assert sorted(finished) == [0, 1, 2]
        assert await reach.run(parent, True) == ["0", "no 1", "no 2"]


async def test_bad_requests_are_refused_and_store_nothing(project):
    class Login(BaseModel):
        password: SecretStr

    @agent
    async def log_in(login: Login) -> None: ...

    async with project.open(double) as reach:
        with pytest.raises(UnknownAgent, match="did you mean 'double'"):
            await reach.submit("duoble", 1)
        with pytest.raises(UnknownAgent, match="'nowhere'"):
            await reach.submit(pipeline("broken", double, "nowhere"), 1)
        with pytest.raises(InvalidPayload, match="the input of double is invalid: Input should be a valid integer"):
            await reach.submit(double, "many")
        with pytest.raises(InvalidPayload, match="holds a secret"):
            await reach.submit(log_in, Login(password="hunter2"))
        with pytest.raises(UsageError, match="priority 'urgent'"):
            await reach.submit(double, 1, priority="urgent")
        with pytest.raises(NotFound):
            await reach.task("0" * 24).result()
        assert await reach.tasks() == []


async def test_tasks_and_messages_are_listed_by_state_agent_and_time(project):
    @agent
    async def fail() -> None:
        raise Failure("no")

    async with project.open(double, fail) as reach:
        first = await reach.submit(double, 1)
        await first.result()
        between = datetime.fromtimestamp(await reach.overview.now())
        failed, waiting = await reach.submit(fail), await reach.submit(describe, 1)
        await until_state(failed, "failed")

        async def ids(**filters):
            return [status.task_id for status in await reach.tasks(**filters)]

        assert await ids() == [waiting.id, failed.id, first.id]
        assert await ids(limit=1, before=waiting.id) == await ids(state="failed") == [failed.id]
        assert await ids(agent="double") == await ids(until=between) == [first.id]
        assert await ids(state="dispatched") == [waiting.id]
        assert await ids(state="completed", agent="fail") == []
        assert [call.agent for call in await reach.messages(since=between)] == ["fail", "describe"]
        assert [call.agent for call in await reach.messages(until=between)] == ["double"]


async def test_events_follow_a_task_to_its_end(project):
    go = asyncio.Event()

    @agent
    async def parent(ctx: Context) -> int:
        await go.wait()
        return await ctx.call(double, 1)

    async with project.open(parent, double) as reach:
        task, seen = await reach.submit(parent), []

        async def follow():
            async for event in task.events(every=0.01):
                seen.append((event.call.agent, event.call.state))

        following = asyncio.create_task(follow())
        await until(lambda: ("parent", "processing") in seen)
        go.set()
        await following
    assert [state for name, state in seen if name == "double"] == ["created", "dispatched", "processing", "completed"]
    assert seen[-1] == ("parent", "completed")
