"""`stream=True`: what a reader of the task's stream sees."""

import asyncio
from itertools import groupby

import pytest

from reach_core import Context, ModelResponse, NeedsReview, agent
from reach_core.testing import Sandbox, ScriptedModel, call_tool
from tests.support.asking import Verdict
from tests.support.model_server import Call, Reply


def look_up(number: int) -> str:
    return f"order {number}"


@agent(approval=True)
async def refund(number: int) -> str:
    return f"refunded {number}"


@agent
async def support(ctx: Context, text: str) -> str:
    return await ctx.complete("Help.", text, tools=[look_up, refund], stream=True)


@agent
async def writer(ctx: Context, text: str) -> str:
    return await ctx.complete("Write.", text, stream=True)


async def seen(task):
    """The stream's events, with the pieces of each text joined."""
    events, joined = [event async for event in task.stream()], []
    for kind, group in groupby(events, lambda event: event.kind):
        data = [event.data for event in group]
        joined += [("text", "".join(data))] if kind == "text" else [(kind, each) for each in data]
    return joined


@pytest.mark.parametrize("replay", [False, True])
async def test_text_and_tools_come_once_and_in_order(replay):
    model = ScriptedModel(["Let me see.", call_tool("look_up", number=7)], call_tool("refund", number=7), "I may not.")
    async with Sandbox(support, refund, model=model, replay=replay) as reach:
        task = await reach.submit(support, "Refund 7.")
        with pytest.raises(NeedsReview) as waiting:
            await task.result()
        child = waiting.value.message_id
        await reach.review.discard(child)
        events = await seen(task)
    look, pay = {"id": "call_1", "name": "look_up"}, {"id": "call_2", "name": "refund"}
    denial = "Error: A person has denied this call."
    assert events == [
        ("text", "Let me see."),
        ("tool_call", look | {"arguments": '{"number":7}'}),
        ("tool_result", look | {"result": "order 7", "is_error": False, "message_id": None}),
        ("tool_call", pay | {"arguments": '{"number":7}'}),
        ("review", {"agent": "refund", "code": "approval", "reason": "refund needs approval"}),
        ("tool_result", pay | {"result": denial, "is_error": True, "message_id": child}),
        ("text", "I may not."),
        ("end", {"state": "completed", "result": "I may not."}),
    ]


async def test_a_reply_that_is_of_no_use_is_taken_back():
    @agent
    async def judge(ctx: Context) -> int:
        return (await ctx.complete("Score.", "This.", output=Verdict, stream=True)).score

    cut_off = ModelResponse(text='{"sco', finish_reason="length", model="m")
    async with Sandbox(judge, model=ScriptedModel(cut_off, "No.", {"score": 3}), replay=True) as reach:
        events = await seen(await reach.submit(judge))
    assert events[:-1] == [
        ("text", '{"sco'),
        ("reset", None),
        ("text", "No."),
        ("reset", None),
        ("text", '{"score":3}'),
    ]


async def test_a_reply_that_a_rollback_replaces_is_taken_back():
    async with Sandbox(writer, model=ScriptedModel("One.", "Two.")) as reach:
        task = await reach.submit(writer, "Go.")
        await task.result()
        await reach.review.rollback(task.id)
        assert (await seen(task))[:-1] == [("text", "One."), ("reset", None), ("text", "Two.")]


async def test_without_stream_nothing_is_stored():
    @agent
    async def quiet(ctx: Context) -> str:
        return await ctx.complete("Help.", "Go.", tools=[look_up])

    async with Sandbox(quiet, model=ScriptedModel(call_tool("look_up", number=7), "Done.")) as reach:
        assert [kind for kind, _ in await seen(await reach.submit(quiet))] == ["end"]


@pytest.mark.parametrize("trouble", [{"stall_after": 1}, {"end_after": 1}])
async def test_a_stream_that_stalls_or_breaks_is_sent_again_after_a_reset(project, server, trouble):
    server.queue(Reply(pieces=["Half", " a reply"], calls=[Call("look_up", {"number": 7})], **trouble), "All of it.")
    async with project.open(support, refund, defaults={"model_timeout": 1, "backoff": 0}) as reach:
        events = await seen(await reach.submit(support, "Go."))
    assert events[:-1] == [("text", "Half"), ("reset", None), ("text", "All of it.")]


async def test_a_healthy_stream_outlasts_both_timeouts(sqlite_project, server):
    server.queue(Reply(pieces=["."] * 70, pace=0.1))
    sqlite_project.configure(models={"default": server.settings()})
    async with sqlite_project.open(writer, defaults={"model_timeout": 3, "timeout": 6, "retries": 0}) as reach:
        assert await reach.run(writer, "Go.") == "." * 70


@pytest.mark.parametrize(
    ("reply", "most_tokens", "reason"),
    [
        (Reply(events=[{"choices": []}] * 2000, pace=0.02), 8192, "stalled for model_timeout"),
        (Reply(pieces=["."] * 2000, pace=0.02), 3, "did not end after 3 events"),
    ],
    ids=["pings", "endless text"],
)
async def test_a_stream_that_never_ends_is_cut_off(sqlite_project, server, reply, most_tokens, reason):
    server.queue(reply)
    sqlite_project.configure(models={"default": server.settings()})
    options = {"model_timeout": 1, "retries": 0, "max_output_tokens": most_tokens}
    async with sqlite_project.open(writer, defaults=options) as reach:
        with pytest.raises(NeedsReview, match=reason):
            await reach.run(writer, "Go.")


async def test_text_arrives_while_the_model_writes_and_is_taken_back_if_its_worker_goes(project, server):
    server.queue(Reply(pieces=["Half", " a reply"], stall_after=1), "All of it.")
    async with project.open() as client:
        async with project.open(writer, worker={"drain": 0}) as first:
            task = client.task((await first.submit(writer, "Go.")).id)
            async with asyncio.timeout(30):
                async for event in task.stream():
                    assert event.data == "Half"
                    break
        async with project.open(writer):
            assert (await seen(task))[:-1] == [("text", "Half"), ("reset", None), ("text", "All of it.")]
