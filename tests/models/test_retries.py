"""The deadline, the backoff, the journal and outages."""

import asyncio
import threading
from itertools import pairwise

import pytest

from reach_core import CallFailed, Context, ModelResponse, ModelUnavailable, NeedsReview, Settings, agent, hookimpl
from reach_core.builtin.models.limits import limiter
from reach_core.testing import Sandbox, ScriptedModel
from tests.support.asking import ask, attempts, judge
from tests.support.model_server import Reply
from tests.support.project import until, until_state

DOWN = Reply("down", status=503)


def gaps(requests):
    return [second.time - first.time for first, second in pairwise(requests)]


def inbox(notices):
    class Inbox:
        name, Settings = "inbox", Settings

        def __init__(self, settings):
            pass

        async def send(self, notice):
            notices.append(notice)

        @staticmethod
        @hookimpl
        def reach_escalators():
            return [Inbox]

    return Inbox


async def test_the_deadline_covers_a_dripping_reply_and_frees_the_slot(project, server):
    server.queue(Reply(drip=600))
    async with project.open(ask, defaults={"model_timeout": 1.5, "concurrency": 1, "backoff": 600}) as reach:
        slow = await reach.submit(ask, "slow")
        await until(lambda: server.requests)
        assert await reach.run(ask, "quick") == "ok"
        await until_state(slow, "suspended")
        [attempt] = await attempts(reach, slow)
    assert (attempt.error, attempt.usage.input_tokens) == ("no answer within model_timeout = 1.5", None)


async def test_a_model_that_hangs_does_not_spend_the_agents_timeout(sqlite_project, server):
    server.queue({"score": 1}, *[Reply(delay=600)] * 6)
    hasty = {"ask": {"model_timeout": 0.3, "timeout": 1.5, "retries": 20, "backoff": 0}}
    async with sqlite_project.open(ask, judge, models={"default": server.settings()}, agents=hasty) as reach:
        await reach.run(judge, "this")  # so that the SDK is loaded
        assert await reach.run(ask, "why?") == "ok"


async def test_the_backoff_doubles_and_ends_in_review(project, server):
    server.queue(DOWN, Reply(hang_up=True), Reply(body=b"<html>"), Reply(status=408), DOWN)
    async with project.open(ask, defaults={"backoff": 0.04}) as reach:
        with pytest.raises(NeedsReview, match=r"5 tries.*503: down") as caught:
            await reach.run(ask, "why?")
        assert all(gap >= least for gap, least in zip(gaps(server.requests), [0.03, 0.07, 0.15, 0.31], strict=True))
        assert (await reach.call(caught.value.message_id)).call.attempts == 5
        await reach.review.retry(caught.value.message_id)
        assert await reach.task(caught.value.task_id).result() == "ok"


async def test_used_up_retries_can_fail_the_call_instead(project, server):
    server.respond = lambda request: DOWN
    async with project.open(ask, defaults={"retries": 1, "on_exhausted": "fail"}) as reach:
        with pytest.raises(CallFailed, match="2 tries"):
            await reach.run(ask, "why?")


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_is_honoured(project, server, status):
    server.queue(Reply(status=status, headers={"Retry-After": "0.4"}))
    async with project.open(ask) as reach:
        assert await reach.run(ask, "why?") == "ok"
    assert gaps(server.requests)[0] >= 0.39


@pytest.mark.parametrize("unload_after", [30, 0])
async def test_retries_are_counted_per_model_call_even_across_unloads(project, server, unload_after):
    @agent(retries=1, backoff=0.15)
    async def twice(ctx: Context) -> list[str]:
        return [await ctx.complete("Answer.", question) for question in "abc"]

    server.queue(DOWN, "A", DOWN, "B", DOWN, DOWN)
    async with project.open(twice, worker={"unload_after": unload_after}) as reach:
        with pytest.raises(NeedsReview, match="2 tries"):
            await reach.run(twice)
    assert [request.user for request in server.requests] == list("aabbcc")


@pytest.mark.parametrize(
    "refusal", [Reply("wrong key", status=401), Reply("no money", status=429, error={"type": "insufficient_quota"})]
)
async def test_a_refused_key_or_an_empty_balance_goes_to_review_with_one_notice(project, server, refusal):
    notices = []
    server.queue(*[refusal] * 8)
    async with project.open(ask, plugins=[inbox(notices)], escalation={"inbox": {}}) as reach:
        tasks = [await reach.submit(ask, str(n)) for n in range(8)]
        for task in tasks:
            assert refusal.text in (await until_state(task, "manual_review")).reason
        assert len(server.requests) == 8
        await until(lambda: notices)
        await reach.review.retry_all()
        assert [await task.result() for task in tasks] == ["ok"] * 8
    assert len(notices) == 1


@pytest.mark.parametrize("failure", [DOWN, Reply(status=429)], ids=["503", "429"])
async def test_an_outage_holds_the_queue_and_then_drains_it(project, server, failure):
    server.respond = lambda request: failure
    project.configure(defaults={"backoff": 0.01, "retries": 2, "concurrency": 20})
    async with project.open(ask) as reach, project.open(ask):
        tasks = await asyncio.gather(*(reach.submit(ask, str(n)) for n in range(300)))
        await until(lambda: sum(gap > 0.3 for gap in gaps(server.requests)) >= 2)  # probes, further and further apart
        assert len(server.requests) < 150
        server.respond = lambda request: request.user
        assert [await task.result() for task in tasks] == [str(n) for n in range(300)]
        assert max([(await task.trace()).calls[0].attempts for task in tasks]) <= 3


async def test_a_probe_waits_for_retry_after(project, server):
    everyone = threading.Event()
    server.queue(*[Reply(status=503, headers={"Retry-After": "0.5"}, until=everyone)] * 8)
    async with project.open(ask) as reach:
        tasks = [await reach.submit(ask, str(n)) for n in range(8)]
        await until(lambda: len(server.requests) == 8)
        everyone.set()
        await asyncio.gather(*(task.result() for task in tasks))
    assert gaps(server.requests)[7] >= 0.49


async def test_one_request_that_always_fails_is_no_outage(project, server):
    server.respond = lambda request: DOWN if request.user == "poison" else "ok"
    async with project.open(ask) as reach:
        with pytest.raises(NeedsReview):
            await reach.run(ask, "poison")
        assert await reach.run(ask, "why?") == "ok"


@pytest.mark.parametrize(
    ("failure", "state"),
    [
        (DOWN, "manual_review"),
        (Reply(status=503, headers={"Retry-After": "0.02"}), "manual_review"),
        (Reply("larger than the limit for a minute", status=429), "manual_review"),
        (Reply(hang_up=True), "manual_review"),
        (Reply("too long", status=400), "failed"),
    ],
    ids=["503", "retry after", "429", "hang up", "400"],
)
async def test_many_requests_that_always_fail_are_no_outage(project, server, failure, state):
    server.respond = lambda request: failure if "poison" in request.user else "ok"
    project.configure(defaults={"backoff": 0.01, "retries": 2})
    async with project.open(ask) as reach, project.open(ask):
        tasks = [await reach.submit(ask, f"poison {n}") for n in range(12)]
        for task in tasks:
            await until_state(task, state)
        assert await reach.run(ask, "why?") == "ok"


async def test_a_rejection_of_every_request_does_not_fail_the_queue(project, server):
    server.respond = lambda request: Reply("words that no adapter knows", status=400)
    notices = []
    async with project.open(ask, plugins=[inbox(notices)], escalation={"inbox": {}}) as reach:
        tasks = [await reach.submit(ask, str(n)) for n in range(20)]

        async def rest_in_review():
            return len(await reach.review.list(reason="model_access")) == 16

        await until(rest_in_review)
        server.respond = lambda request: "ok"
        retried = {item.task_id for item in await reach.review.retry_all()}
        assert [await task.result() for task in tasks if task.id in retried] == ["ok"] * 16
    assert [notice.kind for notice in notices].count("review") == 1


@pytest.mark.parametrize("status", [400, 500])
async def test_a_server_that_refuses_only_the_probe_is_not_shut_out(project, server, status):
    server.queue(*[DOWN] * 6)
    server.respond = lambda request: "ok" if request.user.isdigit() else Reply("no", status=status)
    async with project.open(ask) as reach:
        assert await asyncio.gather(*(reach.run(ask, str(n)) for n in range(6))) == ["ok"] * 6


async def test_a_late_answer_does_not_bring_a_second_notice_of_an_empty_balance(project, server):
    server.queue(Reply(until=(release := threading.Event())))
    server.respond = lambda request: Reply("no money", status=402)
    notices = []
    async with project.open(ask, plugins=[inbox(notices)], escalation={"inbox": {}}) as reach:
        slow = await reach.submit(ask, "sent while there was money")
        await until(lambda: server.requests)
        await asyncio.sleep(0.01)  # alarms are timed to the millisecond
        await until_state(await reach.submit(ask, "first"), "manual_review")
        release.set()
        await slow.result()
        await until_state(await reach.submit(ask, "second"), "manual_review")
    assert len(notices) == 1


async def test_an_outage_without_end_reaches_review(project, server, monkeypatch):
    monkeypatch.setattr(limiter, "LONGEST_OUTAGE", 2)
    monkeypatch.setattr(limiter, "_LONGEST_PROBE_PAUSE", 0.05)
    server.respond = lambda request: DOWN
    async with project.open(ask, defaults={"retries": 50}) as reach:
        for task in [await reach.submit(ask, str(n)) for n in range(6)]:
            assert "has answered nothing" in (await until_state(task, "manual_review")).reason


async def test_a_probe_takes_nothing_from_a_scripted_model():
    model = ScriptedModel(*[ModelUnavailable("down")] * 6, *["ok"] * 6)

    @agent(backoff=0.01)
    async def six(ctx: Context) -> list[str]:
        return await ctx.gather(*(ctx.complete("Answer.", question) for question in "abcdef"))

    async with Sandbox(six, model=model) as reach:
        assert await reach.run(six) == ["ok"] * 6
    assert len(model.prompts) == 12


async def test_an_attempt_names_its_server_and_the_type_of_its_error(project, server):
    server.queue(DOWN, Reply(hang_up=True), Reply(body=b"<html>"), Reply(finish="length"))
    async with project.open(ask) as reach:
        await (task := await reach.submit(ask, "why?")).result()
        made = await attempts(reach, task)
    assert [each.error_type for each in made] == ["503", "connection", "invalid_response", "length", None]
    assert {each.server for each in made} == {"127.0.0.1"}


async def test_an_unknown_finish_reason_is_shown():
    reply = ModelResponse(text="so", finish_reason="other", provider_finish_reason="out_of_memory", model="m")
    async with Sandbox(ask, model=ScriptedModel().when("why?", reply)) as reach:
        with pytest.raises(NeedsReview, match="finish reason 'out_of_memory'"):
            await reach.run(ask, "why?")


async def test_killing_a_worker_during_the_fourth_of_five_model_calls_repeats_only_the_fourth(project, server):
    project.configure(worker={"lease": 1})
    project.app("""
        from reach_core import Context, agent

        @agent
        async def five(ctx: Context) -> list[str]:
            return [await ctx.complete("Answer.", question) for question in "12345"]
    """)
    server.queue("a", "b", "c", Reply(delay=600), "d", "e")
    worker = project.start("worker")
    async with project.open() as reach:
        task = await reach.submit("five")
        await until(lambda: len(server.requests) == 4)
        worker.kill()
        await reach.serve(["five"])
        assert await task.result() == list("abcde")
    assert [request.user for request in server.requests] == list("123445")
