"""What people are told, and when."""

import asyncio
import json
import logging
import math

import pytest

from reach_core import CallFailed, ConfigError, Context, Failure, agent
from reach_core.builtin.notices.sender import Sender
from reach_core.extend import Host, keys
from tests.support.project import until, until_state


@agent(retries=0)
async def fragile(text: str) -> str:
    raise RuntimeError("the service is down")


@agent
async def hopeless(text: str) -> str:
    raise Failure("no such customer")


@agent
async def parent(ctx: Context, child: str) -> str:
    return await ctx.call(child, "PRIVATE")


async def test_a_review_is_told_with_its_agent_reason_and_command_but_no_payload(serve, inboxes):
    async with serve(parent, fragile) as reach:
        task = await reach.submit(parent, "fragile")
        call = await until_state(task, "manual_review", "fragile")
    [notice] = inboxes["main"].accepted
    assert (notice.kind, notice.agent, notice.reason) == ("review", "fragile", call.history[-1].reason)
    assert (notice.task_id, notice.message_id, notice.url) == (task.id, call.message_id, None)
    assert notice.command == f"reach review retry {call.message_id}"
    assert "PRIVATE" not in repr(notice)
    assert inboxes["main"].closed == 1


@pytest.mark.parametrize(
    ("message", "told"),
    [
        ("cannot read 'Ann Smith, born on 4 May 1990', twice: Ann Smith, born on 4", "cannot read '…', twice: …"),
        ("404 for url 'https://ann:pw@example.com/v1?k=abc' today", "404 for url 'https://…@example.com/…' today"),
        ("sent {'Authorization': 'Bearer abc'} and api_key=abc", "sent {'Authorization': 'Bearer …'} and api_key=…"),
        ("sk-proj-0123456789abcdefghijklmnop is wrong", "… is wrong"),
        ("the server refuses hunter2!", "the server refuses …"),
        (
            "order 7 is late: see 66440bded9cf0fdddde1815a",
            "order 7 is late: see 66440bded9cf0fdddde1815a",
        ),
    ],
)
async def test_keys_and_the_input_are_masked_in_an_exception_s_words(serve, inboxes, monkeypatch, message, told):
    monkeypatch.setenv("CRM_PASSWORD", "hunter2!")

    @agent(retries=0)
    async def quoting(order: dict) -> None:
        raise ValueError(message)

    async with serve(quoting) as reach:
        await reach.submit(quoting, {"id": 7, "people": ["Ann Smith, born on 4 May 1990"]})
        [notice] = await until(lambda: inboxes["main"].accepted)
    assert notice.reason == f"ValueError: {told}"


@pytest.mark.parametrize("quote", [repr, json.dumps])
@pytest.mark.parametrize(
    "text",
    ["Dear Bob,\nI am ill", "A first line that is long enough\nI am ill", r"C:\Users\ann", 'José said "I\'m ill"'],
)
async def test_the_input_is_masked_where_its_quote_has_escapes(serve, inboxes, quote, text):
    @agent(retries=0)
    async def quoting(text: str) -> None:
        raise ValueError(f"cannot read {quote(text)} today")

    async with serve(quoting) as reach:
        await reach.submit(quoting, text)
        [notice] = await until(lambda: inboxes["main"].accepted)
    mark = quote(text)[0]
    assert notice.reason == f"ValueError: cannot read {mark}…{mark} today"


async def test_a_reason_that_quotes_nothing_is_told_whole(serve, inboxes):
    @agent(timeout=0.01)
    async def slow() -> None:
        await asyncio.Event().wait()

    async with serve(slow) as reach:
        await reach.submit(slow)
        [notice] = await until(lambda: inboxes["main"].accepted)
    assert notice.reason == "ran for longer than timeout = 0.01"


async def test_the_notice_is_part_of_the_commit_that_parks_the_call(serve, inboxes, monkeypatch):
    inboxes["main"].trouble = RuntimeError
    async with serve(fragile) as reach:
        store, changes = reach._runtime.store, []
        exchange = store.exchange
        monkeypatch.setattr(store, "exchange", lambda batch: changes.extend(batch.changes) or exchange(batch))
        await until_state(await reach.submit(fragile, ""), "manual_review")
        assert await reach.overview.undelivered_notices() == 1
    indexes = [
        {getattr(step, "index", None) for step in change.operations} & {"review", "notices"} for change in changes
    ]
    assert list(filter(None, indexes)) == [{"review", "notices"}]


async def test_each_return_to_review_is_a_new_notice(serve, inboxes):
    async with serve(fragile) as reach:
        task = await reach.submit(fragile, "")
        await until(lambda: inboxes["main"].accepted)
        await reach.review.retry(task.id)
        await until(lambda: inboxes["main"].accepted[1:])
    first, second = inboxes["main"].accepted
    assert first.id != second.id


async def test_a_failed_task_is_told_once_naming_the_call_to_retry(serve, inboxes):
    @agent
    async def forgiving(ctx: Context) -> list[str]:
        return [str(each) for each in await ctx.gather(ctx.call(hopeless, ""), return_exceptions=True)]

    async with serve(parent, hopeless, forgiving) as reach:
        await reach.run(forgiving)
        with pytest.raises(CallFailed) as failed:
            await reach.run(parent, "hopeless")
    [notice] = inboxes["main"].accepted
    assert (notice.kind, notice.agent, notice.reason) == ("failed", "hopeless", "no such customer")
    assert notice.command == f"reach review retry {failed.value.message_id}"


async def test_after_a_discard_the_notice_names_a_call_that_can_be_retried(serve, inboxes):
    async with serve(parent, fragile) as reach:
        task = await reach.submit(parent, "fragile")
        [in_review] = await until(lambda: inboxes["main"].accepted)
        await reach.review.discard(in_review.message_id)
        [notice] = await until(lambda: inboxes["main"].accepted[1:])
        assert notice.kind == "failed"
        await reach.review.retry(notice.message_id)
        await until_state(task, "manual_review")


async def test_a_question_is_told_without_its_text(serve, inboxes):
    @agent
    async def careful(ctx: Context) -> bool:
        return await ctx.ask("Refund PRIVATE?", output=bool)

    async with serve(careful) as reach:
        task = await reach.submit(careful)
        [notice] = await until(lambda: inboxes["main"].accepted)
        assert "PRIVATE" not in repr(notice)
        assert (notice.kind, notice.agent, notice.reason) == ("question", "careful", "careful has a question")
        assert notice.command == f"reach review complete {notice.message_id} --result JSON"
        await reach.review.complete(notice.message_id, True)
        assert await task.result() is True


async def test_a_stalled_agent_is_told_once_and_again_only_after_progress(serve, inboxes):
    gate = asyncio.Semaphore(0)

    @agent(stalled_after=0.1, concurrency=1)
    async def slow() -> None:
        await gate.acquire()

    @agent(stalled_after=0.5)
    async def unserved() -> None: ...

    def told():
        return sorted(notice.agent for notice in inboxes["main"].accepted)

    async with serve(slow, agents={"unserved": {"stalled_after": 0.5}}) as reach:
        first, _ = await reach.submit(slow), await reach.submit(slow)
        await reach.submit(unserved)
        await until(lambda: "unserved" in told())  # by when `slow` has stood still for several of its own periods
        assert told() == ["slow", "unserved"]
        gate.release()
        await first.result()
        await until(lambda: told() == ["slow", "slow", "unserved"])
        gate.release()
    slow_notice, _, unserved_notice = sorted(inboxes["main"].accepted, key=lambda notice: notice.agent)
    assert (slow_notice.kind, slow_notice.message_id, slow_notice.command) == ("stalled", None, "reach agents")
    assert "no worker serves it" in unserved_notice.reason
    assert "no worker" not in slow_notice.reason


async def test_by_default_a_notice_goes_to_the_log_without_its_link(project, caplog):
    async with project.open(fragile, console={"public_url": "https://reach.example"}) as reach:
        await until_state(task := await reach.submit(fragile, "PRIVATE"), "manual_review")
    [line] = [record for record in caplog.records if "needs a person" in record.message]
    assert line.levelno == logging.WARNING
    assert f"reach review retry {task.id}" in line.message
    assert "the service is down" in line.message
    assert "grant" not in caplog.text
    assert "PRIVATE" not in caplog.text


@pytest.mark.parametrize(
    ("escalation", "complaint"),
    [
        ({"lgo": {}}, r"escalation.lgo: there is no escalator 'lgo' \(did you mean 'log'"),
        ({"ops": {}}, 'set use = "NAME" to one of log'),
        ({"log": {"mask": "some"}}, "escalation.log.mask: Input should be a valid boolean"),
        ({"ops": {"use": "log", "colour": "red"}}, "unknown key escalation.ops.colour"),
    ],
)
async def test_a_wrong_table_is_refused_at_the_start(sqlite_project, escalation, complaint):
    with pytest.raises(ConfigError, match=complaint):
        async with sqlite_project.open(fragile, escalation=escalation):
            pass


@pytest.mark.parametrize("turns_of_the_loop", range(3))
async def test_the_sender_stops_when_it_is_cancelled_just_as_a_notice_arrives(serve, turns_of_the_loop):
    async with serve(fragile) as reach:
        host = Host(reach)
        sender = Sender(host, [])
        sending = host.spawn(sender.run())
        await until(lambda: sender._due._waiters)
        sender._hear([keys.NOTICES])
        for _ in range(turns_of_the_loop):
            await asyncio.sleep(0)
        sending.cancel()
        await asyncio.wait([sending], timeout=30)
        assert sending.cancelled()


async def test_an_agent_that_may_stall_for_ever_hides_no_other_s_stall(serve, inboxes, caplog):
    async def wait() -> None:
        await asyncio.Event().wait()

    patient, hasty = agent(name="patient", stalled_after=math.inf)(wait), agent(name="hasty", stalled_after=0.2)(wait)
    async with serve(patient, hasty, worker={"drain": 0}) as reach:
        await reach.submit(patient)
        await reach.submit(hasty)
        await until(lambda: inboxes["main"].accepted)
    assert [notice.agent for notice in inboxes["main"].accepted] == ["hasty"]
    assert "a background job failed" not in caplog.text
