"""`ctx.history()`: what a session's next turn is told of the ones before."""

from copy import copy, deepcopy

import pytest

from reach_core import (
    CallFailed,
    Context,
    ContextTooLong,
    Failure,
    File,
    History,
    Message,
    ModelRejected,
    NeedsReview,
    agent,
    hookimpl,
)
from reach_core.extend import Host, keys
from reach_core.testing import Sandbox, ScriptedModel, call_tool
from tests.support.project import until, until_state

REFUSED = "The tool ran. Its result is left out, since the model's provider refused the request that held it."


def look_up(number: int, padding: int = 0) -> str:
    return f"order {number}" + "." * padding


@agent(approval=True)
async def refund(number: int) -> str:
    return f"refunded {number}"


@agent
async def label(number: int) -> str:
    return f"label {number}"


@agent
async def support(ctx: Context, text: str) -> str:
    answer = await ctx.complete("Help.", text, tools=[look_up, refund, label], history=await ctx.history())
    if answer == "Sorry.":
        raise Failure("it gave up")
    return answer


def echo(prompt):
    return prompt.user.upper()


def texts(messages):
    return [message.text for message in messages]


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def open_reach(project, model):
    """On each store."""

    class Plugin:
        @staticmethod
        @hookimpl
        def reach_adapters():
            return [model.adapter()]

    project.configure(models={"default": {"adapter": "scripted", "model": "scripted"}})
    return lambda *agents, **settings: project.open(*agents, plugins=[Plugin], **settings)


async def test_a_history_belongs_to_its_session_and_agent_until_it_is_forgotten(open_reach, model):
    @agent
    async def sales(ctx: Context, text: str) -> str:
        return await ctx.complete("Sell.", text, history=await ctx.history())

    model.reply(call_tool("look_up", number=7), *[echo] * 9)
    async with open_reach(support, sales) as reach:
        await reach.run(support, "one", session="ann")
        for other, session in [(support, "bob"), (sales, "ann"), (support, None), (support, None)]:
            await reach.run(other, "other", session=session)
            assert texts(model.prompts[-1].messages) == ["other"]
        await reach.run(support, "two", session="ann")
        assert texts(model.prompts[-1].messages) == ["one", "", "order 7", "ONE", "two"]
        assert await reach.history("ann", support) == [
            *model.prompts[-1].messages,
            Message(role="assistant", text="TWO"),
        ]

        await reach.forget("ann")
        assert (await reach.history("ann", "support"), len(await reach.history("bob", support))) == ([], 2)
        await reach.run(support, "three", session="ann")
        assert texts(await reach.history("ann", support)) == ["three", "THREE"]


async def test_a_cancelled_turn_keeps_the_tools_that_ran(open_reach, model):
    model.reply([call_tool(name, number=7) for name in ("look_up", "label", "refund")], echo)
    # With no room for a waiting call, `support` is not in memory when its child `label` ends.
    async with open_reach(support, refund, label, worker={"max_waiting": 0}) as reach:
        task = await reach.submit(support, "one", session="ann")
        await until_state(task, "manual_review", "refund")
        await until_state(task, "completed", "label")
        await until(lambda: tool_results(reach, task, 2))
        assert await reach.history("ann", support) == []
        await task.cancel()
        await reach.run(support, "two", session="ann")
        told = texts(model.prompts[-1].messages)
        assert told[:4] == ["one", "", "order 7", "label 7"]
        assert "stopped before this tool gave a result" in told[4]
        assert texts(await reach.history("ann", support)) == [*told, "TWO"]


async def tool_results(reach, task, count):
    [exchange] = await reach.exchanges(task.id)
    return sum(use.result is not None for use in exchange.turns[0].tools) == count


async def test_a_failed_turn_is_kept_only_if_it_ran_tools(model):
    async with Sandbox(support, model=model, replay=True) as reach:
        for text, replies in [("nothing ran", []), ("looked up", [call_tool("look_up", number=7)])]:
            model.reply(*replies)
            with pytest.raises(CallFailed, match="no reply left"):
                await reach.run(support, text, session="ann")
        assert texts(await reach.history("ann", support)) == ["looked up", "", REFUSED]


async def test_a_reopened_turn_reads_what_it_first_read_and_replaces_itself(open_reach, model):
    model.reply(echo, "Sorry.", echo, *["Second thoughts."] * 2, "Afresh.", echo, echo)
    async with open_reach(support) as reach:
        await reach.run(support, "one", session="ann")
        second = await reach.submit(support, "two", session="ann")
        third = await reach.submit(support, "three", session="ann")
        await third.result()

        await reach.review.retry(second.id)
        await second.result()
        assert texts(model.prompts[-1].messages) == ["one", "ONE", "two"]
        assert texts(await reach.history("ann", support))[2:] == ["two", "Second thoughts.", "three", "THREE"]

        await reach.review.rollback(third.id)
        await third.result()
        assert texts(model.prompts[-1].messages) == ["one", "ONE", "two", "Sorry.", "three"]

        await reach.review.rollback(second.id, payload="edited")
        await second.result()
        await reach.run(support, "four", session="ann")
    assert texts(model.prompts[-1].messages) == [
        *("one", "ONE", "edited", "Afresh."),
        *("three", "Second thoughts.", "four"),
    ]


async def test_a_turn_that_is_handed_off_anew_replaces_itself_too(model):
    @agent
    async def front(ctx: Context, text: str):
        return ctx.handoff(support, text)

    async with Sandbox(front, support, model=model.when("", echo)) as reach:
        task = await reach.submit(front, "one", session="ann")
        await reach.run(front, "two", session="ann")
        await reach.review.rollback(task.id, payload="edited")
        await task.result()
        assert texts(model.prompts[-1].messages) == ["edited"]
        assert texts(await reach.history("ann", support)) == ["edited", "EDITED", "two", "TWO"]


@agent
async def specialist(ctx: Context, text: str) -> str:
    return await ctx.complete("Advise.", text, history=await ctx.history(name="desk"))


async def test_agents_share_a_history_by_name_one_after_the_other(model):
    @agent
    async def triage(ctx: Context, text: str) -> str:
        await ctx.complete("Sort.", text, history=await ctx.history(name="desk"))
        await ctx.call(specialist, "advice")
        return await ctx.complete("Sum up.", "summary", history=await ctx.history(name="desk"))

    async with Sandbox(triage, specialist, model=model.when("", echo), replay=True) as reach:
        await reach.run(triage, "one", session="ann")
        await reach.run(specialist, "two", session="ann")
    said = ["one", "ONE", "advice", "ADVICE", "summary", "SUMMARY", "two"]
    assert [texts(prompt.messages) for prompt in model.prompts] == [said[:n] for n in (1, 3, 5, 7)]


@pytest.mark.parametrize("replay", [False, True])
async def test_an_agent_that_catches_a_failure_can_leave_the_history_to_another(model, replay):
    @agent
    async def triage(ctx: Context, text: str) -> str:
        try:
            return await ctx.complete("Sort.", text, tools=[look_up], history=await ctx.history(name="desk"))
        except Failure:
            return await ctx.call(specialist, "take over")

    model.reply(call_tool("look_up", number=7), ModelRejected("flagged"), echo)
    async with Sandbox(triage, specialist, model=model, replay=replay) as reach:
        await reach.run(triage, "one", session="ann")
        assert texts(await reach.history("ann", "desk")) == ["one", "", REFUSED, "take over", "TAKE OVER"]


@pytest.mark.parametrize("copied", [copy, deepcopy])
async def test_a_copy_of_a_sessions_history_is_not_kept(model, copied):
    @agent
    async def careful(ctx: Context, text: str) -> str:
        await ctx.complete("Answer.", text, history=(history := await ctx.history()))
        return await ctx.complete("Judge.", "was that right?", history=copied(history))

    async with Sandbox(careful, model=model.when("", echo)) as reach:
        await reach.run(careful, "one", session="ann")
        assert texts(model.prompts[-1].messages) == ["one", "ONE", "was that right?"]
        assert texts(await reach.history("ann", careful)) == ["one", "ONE"]


@pytest.mark.parametrize("how", ["children", "branches", "a tool", "by hand"])
async def test_two_appending_at_once_are_refused(model, how):
    @agent
    async def both(ctx: Context) -> None:
        if how == "children":
            await ctx.gather(ctx.call(specialist, "a"), ctx.call(specialist, "b"))
        elif how == "branches":
            await ctx.gather(specialist.function(ctx, "a"), specialist.function(ctx, "b"))
        elif how == "a tool":
            await ctx.complete("Sort.", "delegate", tools=[specialist], history=await ctx.history(name="desk"))
        else:
            (await ctx.history(name="desk")).extend([Message(role="user", text="lost")])

    async def has_failed_call():
        return any(call.state == "failed" for call in (await task.trace()).calls)

    async def once_the_other_has_tried(prompt):
        await until(lambda: how != "children" or has_failed_call())
        return "Done."

    model.when("delegate", call_tool("specialist", text="a")).when("", once_the_other_has_tried)
    async with Sandbox(both, specialist, model=model) as reach:
        task = await reach.submit(both, session="ann")
        with pytest.raises(CallFailed, match=r"at once|only ctx\.complete adds"):
            await task.result()


async def test_it_gives_the_latest_whole_turns_within_max_history(model):
    model.reply(
        call_tool("look_up", number=1), echo, echo, echo, call_tool("look_up", number=2, padding=900), echo, echo
    )
    async with Sandbox(support, model=model, defaults={"max_history": 400}) as reach:
        for text in ("one", "b" * 190, "three"):
            await reach.run(support, text, session="ann")
        assert texts(model.prompts[-1].messages) == ["b" * 190, "B" * 190, "three"]
        await reach.run(support, "long", session="ann")
        await reach.run(support, "last", session="ann")
        shortened = "order 2".ljust(200, ".") + "\n[The rest of this earlier result is left out.]"
        assert texts(model.prompts[-1].messages) == ["three", "THREE", "long", "", shortened, "LONG", "last"]
        assert len(await reach.history("ann", support)) == 14


async def test_a_turn_whose_own_text_is_past_max_history_keeps_its_tools_and_the_turns_before(model):
    model.reply(echo, call_tool("look_up", number=7), "Fine.", echo)
    async with Sandbox(support, model=model, defaults={"max_history": 400}) as reach:
        for text in ("one", "b" * 500, "three"):
            await reach.run(support, text, session="ann")
    shortened = "b" * 200 + "\n[The rest of this earlier message is left out.]"
    assert texts(model.prompts[-1].messages) == ["one", "ONE", shortened, "", "order 7", "Fine.", "three"]


async def test_a_system_prompt_that_outgrew_the_context_does_not_shorten_the_history(model):
    @agent
    async def told(ctx: Context, system: str) -> str:
        return await ctx.complete(system, "hi", history=await ctx.history())

    model.reply(echo, ContextTooLong("too long"), echo, echo)
    async with Sandbox(told, model=model) as reach:
        await reach.run(told, "Help.", session="ann")
        with pytest.raises(CallFailed, match="too long"):
            await reach.run(told, "Help." * 1000, session="ann")
        for _ in range(2):
            await reach.run(told, "Help.", session="ann")
    assert texts(model.prompts[-1].messages) == ["hi", "HI", "hi", "HI", "hi"]


@pytest.mark.parametrize("cause", ["the turns before", "a tool's result", "the user's text"])
async def test_the_session_is_usable_after_a_turn_that_outgrew_the_context(model, cause):
    def small_model(prompt):
        if sum(map(len, texts(prompt.messages))) > 1000:
            return ContextTooLong("too long")
        return call_tool("look_up", number=7, padding=5000) if prompt.messages[-1].text == "look" else "Fine."

    before = ["a" * 300] * 3 if cause == "the turns before" else ["hello"]
    fatal = {"the turns before": "a" * 300, "a tool's result": "look", "the user's text": "a" * 5000}[cause]
    async with Sandbox(support, model=model.when("", small_model)) as reach:
        for text in before:
            await reach.run(support, text, session="ann")
        with pytest.raises(CallFailed, match="max_history"):
            await reach.run(support, fatal, session="ann")
        for _ in range(4):
            assert await reach.run(support, "b" * (300 if cause == "the turns before" else 9), session="ann") == "Fine."
    told = texts(model.prompts[-1].messages)
    assert len(told) == {"the turns before": 3, "a tool's result": 12, "the user's text": 9}[cause]


async def test_a_turn_under_way_outlasts_forget_without_what_was_forgotten(model):
    model.reply(echo, call_tool("refund", number=7), echo, echo)
    async with Sandbox(support, refund, model=model, replay=True, worker={"max_waiting": 0}) as reach:
        await reach.run(support, "secret", session="ann")
        task = await reach.submit(support, "two", session="ann")
        with pytest.raises(NeedsReview) as waiting:
            await task.result()
        await reach.forget("ann")
        await reach.review.approve(waiting.value.message_id)
        await task.result()
        await reach.run(support, "three", session="ann")
    assert texts(model.prompts[-1].messages) == ["two", "", "refunded 7", "TWO", "three"]


async def test_each_message_and_file_is_kept_once_and_for_as_long_as_the_session(open_reach, model):
    picture = File(content=b"a picture" * 1000, name="a.png", type="image/png")

    @agent
    async def viewer(ctx: Context, text: str) -> History:
        history = await ctx.history()
        await ctx.complete("Look.", text, history=history, files=[picture])
        return history

    async def kept():
        return b"".join((await Host(reach).store.read([keys.kept_for_session("ann")]))[0].values())

    async def tasks_left(count):
        return len(await reach.tasks()) == count

    model.when("", echo)
    async with open_reach(viewer, max_finished_tasks=1) as reach:
        for text in ("first", "second", "third"):
            history = await reach.run(viewer, text, session="ann")
        await until(lambda: tasks_left(1))
        assert await reach.history("ann", viewer) == history
        assert [message.files for message in history] == [(picture,), ()] * 3
        assert [(await kept()).count(part) for part in (picture.content, b"first", b"FIRST")] == [1, 1, 1]

        await reach.run(viewer, "elsewhere", session="bob")
        await until(lambda: tasks_left(1))
        assert await kept() == b""


async def test_a_cancelled_turn_is_kept_though_retention_deletes_its_task_before_the_next(open_reach, model):
    async def only_the_last_is_left():
        return [status.agent for status in await reach.tasks()] == ["label"]

    model.reply(call_tool("look_up", number=7), call_tool("refund", number=7), echo)
    async with open_reach(support, refund, label, max_finished_tasks=1) as reach:
        task = await reach.submit(support, "one", session="ann")
        await until_state(task, "manual_review", "refund")
        await task.cancel()
        await reach.run(label, 1, session="ann")  # it keeps the session alive, and reads no history
        await until(only_the_last_is_left)
        await reach.run(support, "two", session="ann")
    asked, _, found, _, stopped, _ = texts(model.prompts[-1].messages)
    assert (asked, found, "stopped" in stopped) == ("one", "order 7", True)


async def test_the_session_is_usable_after_a_result_that_the_provider_refuses(model):
    def photo() -> File:
        return File(content=b"broken", name="a.png", type="image/png")

    @agent
    async def viewer(ctx: Context, text: str) -> str:
        return await ctx.complete("Look.", text, tools=[look_up, photo], history=await ctx.history())

    def choosy(prompt):
        return ModelRejected("invalid image") if any(message.files for message in prompt.messages) else "Fine."

    model.reply(call_tool("look_up", number=7), call_tool("photo"), choosy, choosy)
    async with Sandbox(viewer, model=model) as reach:
        with pytest.raises(CallFailed, match="invalid image"):
            await reach.run(viewer, "one", session="ann")
        assert await reach.run(viewer, "two", session="ann") == "Fine."
    _, _, earlier, _, refused, _ = texts(model.prompts[-1].messages)
    assert (earlier, refused) == ("order 7", REFUSED)
