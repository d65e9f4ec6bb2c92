"""What model calls consume, and the caps and limits on it."""

import asyncio
import threading
from contextlib import suppress

import pytest

from reach_core import Context, Meter, NeedsReview, Usage, UsageError, agent
from reach_core.builtin.models.service import Models
from reach_core.extend import Account, Host
from reach_core.storage import Change
from tests.support.asking import ask, attempts, judge
from tests.support.model_server import Reply
from tests.support.project import until, until_state

PRICES = {"input": 2, "output": 10, "cached": 0.5}
TWINS = [agent(name=f"twin{n}")(ask.function) for n in range(3)]  # one for each worker, so that each has work


@agent
async def chain(ctx: Context, length: int) -> list[str]:
    return [await ctx.call(ask, str(n)) for n in range(length)]


@agent
async def fan(ctx: Context, width: int) -> list[str]:
    return await ctx.gather(*(ctx.call(TWINS[n % 2], str(n)) for n in range(width)))


@pytest.mark.parametrize("adapter", ["openai", "anthropic"])
async def test_every_request_is_measured_and_priced_even_a_failed_one(project, server, adapter):
    server.queue(Reply("no idea", usage=(1000, 100, 400), delay=0.05), Reply({"score": 1}, usage=(2000, 10)))
    async with project.open(judge, models={"default": server.settings(adapter, prices=PRICES)}) as reach:
        await (task := await reach.submit(judge, "this")).result()
        first, _ = await attempts(reach, task)
        total = (await task.trace()).usage
    assert first.usage == Usage(input_tokens=1000, output_tokens=100, cached_tokens=400, cost=0.0024)
    assert first.duration >= 0.04
    assert (total.input_tokens, total.output_tokens, total.cost) == (3000, 110, pytest.approx(0.0065))


async def test_usage_that_was_not_measured_is_unknown_and_not_zero(project, server):
    server.queue(Reply(usage=None), Reply(usage=None))
    async with project.open(ask, chain) as reach:
        await (task := await reach.submit(ask, "why?")).result()
        assert (await task.trace()).usage == Usage.unknown()
        await (task := await reach.submit(chain, 2)).result()
        assert (await task.trace()).usage == Usage(input_tokens=10, output_tokens=5, cost=None, unmeasured=1)


async def test_a_request_that_the_agent_abandons_shows_as_unmeasured(project, server):
    @agent
    async def impatient(ctx: Context) -> None:
        request = asyncio.ensure_future(ctx.complete("Answer.", "why?"))
        await until(lambda: server.requests)
        request.cancel()
        with suppress(asyncio.CancelledError):
            await request

    server.queue(Reply(delay=600))
    async with project.open(impatient) as reach:
        await (task := await reach.submit(impatient)).result()
        assert (await task.trace()).usage == Usage.unknown()


@pytest.mark.parametrize(
    ("cap", "raised"),
    [({"max_tokens_per_task": 40}, {"max_tokens": 1000}), ({"max_cost_per_task": 0.0002}, {"max_cost": 1})],
)
async def test_a_cap_holds_over_the_tree_across_workers_and_restarts_until_it_is_raised(project, server, cap, raised):
    project.configure(models={"default": server.settings(prices=PRICES)}, agents={"chain": cap}, worker={"drain": 0})
    async with project.open(ask), project.open(chain) as reach:
        with pytest.raises(NeedsReview, match=next(iter(cap))) as caught:
            await reach.run(chain, 5)
    async with project.open(ask, chain) as reach:
        task, stopped = reach.task(caught.value.task_id), caught.value.message_id
        await reach.review.retry(stopped)
        await until_state(task, "manual_review")
        assert len(server.requests) == 3
        await reach.review.retry(stopped, **raised)
        assert await task.result() == ["ok"] * 5
    assert len(server.requests) == 5


async def test_no_waiting_request_starts_past_the_cap_and_one_raise_frees_them_all(project, server):
    project.configure(models={"default": server.settings(max_concurrent=1)}, defaults={"max_tokens_per_task": 45})
    async with project.open(TWINS[0], fan) as reach, project.open(TWINS[1]):
        task = await reach.submit(fan, 12)

        async def rest_in_review():
            return sum(call.state in ("completed", "manual_review") for call in (await task.trace()).calls) == 12

        await until(rest_in_review)
        assert len(server.requests) == 3
        await reach.review.retry((await reach.review.list())[0].message_id, max_tokens=1000)
        assert await task.result() == ["ok"] * 12
    assert len(server.requests) == 12


@agent
async def inline_fan(ctx: Context, width: int) -> list[str]:
    return await ctx.gather(*(ctx.complete("Answer.", str(n)) for n in range(width)))


@pytest.mark.parametrize("parent", [fan, inline_fan])
@pytest.mark.parametrize(("cap", "amount"), [("max_tokens", 9500), ("max_cost", 0.057)])
async def test_a_fan_out_over_two_workers_passes_its_cap_by_at_most_one_reply(project, server, parent, cap, amount):
    server.respond = lambda request: Reply(usage=(500, 500), delay=0.02)  # which costs 0.006
    project.configure(models={"default": server.settings(prices=PRICES, max_output_tokens=500)})
    project.configure(defaults={f"{cap}_per_task": amount})
    async with project.open(TWINS[0], parent) as reach, project.open(TWINS[1]):
        task = await reach.submit(parent, 40)

        async def all_stopped():
            calls = (await task.trace()).calls
            return sum(call.state in ("completed", "manual_review") for call in calls) == (40 if parent is fan else 1)

        await until(all_stopped)
        assert len(server.requests) == 10
        await reach.review.retry((await reach.review.list())[0].message_id, **{cap: 10**6})
        assert await task.result() == ["ok"] * 40
    assert len(server.requests) == 40


async def test_a_roomy_cap_leaves_requests_in_parallel(project, server):
    release = threading.Event()
    server.respond = lambda request: Reply(until=release)
    project.configure(defaults={"max_tokens_per_task": 200_000})
    async with project.open(TWINS[0], fan) as reach, project.open(TWINS[1]):
        task = await reach.submit(fan, 20)
        await until(lambda: server.active == 20)
        release.set()
        assert await task.result() == ["ok"] * 20


async def test_a_dead_workers_request_is_unmeasured_and_its_reservation_is_freed(project, server):
    project.configure(worker={"lease": 1}, defaults={"max_tokens_per_task": 12_000})
    project.app("""
        from reach_core import Context, agent

        @agent
        async def doomed(ctx: Context) -> list[str]:
            return await ctx.gather(*(ctx.complete("Answer.", question) for question in "abc"))
    """)
    server.queue(Reply(delay=600), Reply(delay=600))  # two reservations leave no room for the third
    worker = project.start("worker")
    async with project.open() as reach:
        task = await reach.submit("doomed")
        await until(lambda: len(server.requests) == 2)
        worker.kill()
        await reach.serve(["doomed"])
        assert await task.result() == ["ok"] * 3
        assert (await task.trace()).usage == Usage(input_tokens=30, output_tokens=15, unmeasured=2)


async def test_the_requests_of_a_cancelled_task_are_unmeasured(project, server):
    server.queue("ok", Reply(delay=600), Reply(delay=600))
    async with project.open(inline_fan) as reach:
        task = await reach.submit(inline_fan, 3)
        await until(lambda: len(server.requests) == 3)
        await until(lambda: attempts(reach, task))
        await task.cancel()
        assert (await task.trace()).usage == Usage(input_tokens=10, output_tokens=5, unmeasured=2)
        assert [each.error_type for each in await attempts(reach, task)] == [None, "cancelled", "cancelled"]


async def test_requests_that_are_always_cut_off_still_reach_the_cap(project, server):
    @agent(max_tokens_per_task=250)
    async def impatient(ctx: Context) -> None:
        for sent in range(1, 10):
            request = asyncio.ensure_future(ctx.complete("Answer.", str(sent) * 300))
            await until(lambda sent=sent: len(server.requests) == sent)
            request.cancel()

    server.respond = lambda request: Reply(delay=600)
    async with project.open(impatient) as reach:
        with pytest.raises(NeedsReview, match="used 306 tokens"):
            await reach.run(impatient)


def recording(turns, **usage):
    @agent
    async def converse(ctx: Context) -> None:
        def speak(turn: int) -> None:
            turns.append(turn)
            ctx.record_usage(input_tokens=900, output_tokens=100, **usage)

        for turn in range(4):
            await ctx.step(speak, turn)

    return converse


@pytest.mark.parametrize(
    ("cap", "raised"),
    [({"max_tokens_per_task": 1500}, {"max_tokens": 9000}), ({"max_cost_per_task": 0.004}, {"max_cost": 1})],
)
async def test_recorded_usage_stops_steps_at_the_cap(project, server, cap, raised):
    converse = recording(turns := [])
    async with project.open(converse, models={"default": server.settings(prices=PRICES)}, defaults=cap) as reach:
        with pytest.raises(NeedsReview, match=next(iter(cap))) as caught:
            await reach.run(converse)
        assert turns == [0, 1]
        await reach.review.retry(caught.value.message_id, **raised)
        await reach.task(caught.value.task_id).result()
    assert turns == [0, 1, 2, 3]


async def test_recorded_usage_without_a_price_does_not_slip_past_a_cost_cap(project):
    converse = recording(turns := [])
    async with project.open(converse, defaults={"max_cost_per_task": 1}) as reach:
        with pytest.raises(NeedsReview, match="cannot be kept") as caught:
            await reach.run(converse)
        assert turns == [0]
        await reach.review.retry(caught.value.message_id)
        await until(lambda: turns == [0, 1])


async def test_a_step_may_use_the_reply_that_reached_the_cap(project):
    @agent(max_tokens_per_task=10)
    async def shout(ctx: Context) -> str:
        return await ctx.step(str.upper, await ctx.complete("Answer.", "why?"))

    async with project.open(shout) as reach:
        assert await reach.run(shout) == "OK"


@pytest.mark.parametrize(("model", "cost"), [("", 0.0112), ("big", 0.4), ("giant-2", 0.4), ("unheard-of", None)])
async def test_recorded_usage_has_the_prices_of_the_model_it_names(project, server, model, cost):
    big = server.settings(model="giant-2", prices={"input": 100, "output": 100})
    converse = recording([], model=model)
    async with project.open(converse, models={"default": server.settings(prices=PRICES), "big": big}) as reach:
        await (task := await reach.submit(converse)).result()
        assert (await task.trace()).usage.cost == pytest.approx(cost)


async def test_a_new_cap_that_cannot_work_is_refused(project):
    async with project.open(ask, chain, defaults={"max_tokens_per_task": 10}) as reach:
        with pytest.raises(NeedsReview) as caught:
            await reach.run(chain, 2)
        for cap, message in ({"max_tokens": 15}, "above the 15 that"), ({"max_cost": 5}, "no cost cap"):
            with pytest.raises(UsageError, match=message):
                await reach.review.retry(caught.value.message_id, **cap)
        assert [item.edition for item in await reach.review.list()] == [0]


async def test_a_cap_holds_when_the_provider_reports_no_usage(project, server):
    server.respond = lambda request: Reply("word " * 100, usage=None)
    async with project.open(ask, chain, defaults={"max_tokens_per_task": 100}) as reach:
        with pytest.raises(NeedsReview, match="max_tokens_per_task"):
            await reach.run(chain, 5)
    assert len(server.requests) == 1


async def test_a_request_that_times_out_is_charged_its_prompt(project, server):
    server.respond = lambda request: Reply(delay=600)
    async with project.open(ask, defaults={"max_tokens_per_task": 100, "model_timeout": 0.05}) as reach:
        task = await reach.submit(ask, "word " * 100)
        with pytest.raises(NeedsReview, match="max_tokens_per_task"):
            await task.result()
        assert [attempt.error_type for attempt in await attempts(reach, task)] == ["timeout"]


@pytest.mark.parametrize(
    "reply",
    [
        Reply("word " * 300, end_after=290),
        Reply(events=[{"choices": [{"delta": {"reasoning_content": f"{n} "}}]} for n in range(300)]),
    ],
    ids=["text", "reasoning"],
)
async def test_a_stream_that_breaks_is_charged_what_had_come(project, server, reply):
    @agent(max_tokens_per_task=200)
    async def speak(ctx: Context) -> str:
        return await ctx.complete("Speak.", "Go.", stream=True)

    server.queue(reply)
    async with project.open(speak) as reach:
        with pytest.raises(NeedsReview, match="max_tokens_per_task"):
            await reach.run(speak)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("cached", "cost"), [(4000, 0.00203), (-1000, 0.00003)])
async def test_an_odd_count_of_cached_tokens_never_makes_a_request_cheaper(project, server, cached, cost):
    server.queue(Reply(usage=(10, 1, cached)))
    async with project.open(ask, models={"default": server.settings(prices=PRICES)}) as reach:
        await (task := await reach.submit(ask, "why?")).result()
        assert (await task.trace()).usage.cost == pytest.approx(cost)


@pytest.mark.parametrize(
    "reply",
    [
        Reply("", finish="length", usage=None),
        Reply("Could not finish the message because max_tokens or model output limit was reached.", 400),
    ],
)
async def test_a_reply_that_ran_out_of_tokens_unmeasured_is_charged_the_whole_limit(project, server, reply):
    server.respond = lambda request: reply
    async with project.open(ask, defaults={"max_tokens_per_task": 8000}) as reach:
        with pytest.raises(NeedsReview, match="max_tokens_per_task"):
            await reach.run(ask, "why?")
    assert len(server.requests) == 1


async def test_a_measured_reply_is_charged_although_its_repeat_is_not_measured(project, server):
    server.queue(Reply("", usage=(1000, 8000)), Reply("no idea", usage=None), Reply({"score": 1}))
    async with project.open(judge, defaults={"max_tokens_per_task": 8000}) as reach:
        with pytest.raises(NeedsReview, match="max_tokens_per_task"):
            await reach.run(judge, "this")
    assert len(server.requests) == 2


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
async def test_an_output_limit_in_extra_body_is_what_a_request_reserves(project, server, field):
    server.respond = lambda request: Reply(usage=(10, 60_000))
    models = {"default": server.settings("openai", extra_body={field: 60_000})}
    async with project.open(fan, *TWINS, models=models, defaults={"max_tokens_per_task": 100_000}) as reach:
        with pytest.raises(NeedsReview, match="max_tokens_per_task"):
            await reach.run(fan, 10)
    assert len(server.requests) == 2


async def test_a_cost_cap_without_prices_spends_nothing(project, server):
    async with project.open(ask, defaults={"max_cost_per_task": 1}) as reach:
        with pytest.raises(NeedsReview, match="no prices"):
            await reach.run(ask, "why?")
    assert not server.requests


async def test_max_concurrent_holds_across_workers_and_waiting_uses_no_attempts(project, server):
    release = threading.Event()
    server.respond = lambda request: Reply(until=release, delay=0.01)
    project.configure(models={"default": server.settings(max_concurrent=3)}, defaults={"retries": 0})
    async with project.open(TWINS[0]) as reach, project.open(TWINS[1]), project.open(TWINS[2]):
        tasks = [await reach.submit(twin, "why?") for twin in TWINS * 12]
        await until(lambda: server.active >= 3)
        await until_state(tasks[-1], "suspended")
        release.set()
        await asyncio.gather(*(task.result() for task in tasks))
        assert {(await task.trace()).calls[0].attempts for task in tasks} == {1}
    assert server.peak == 3


@pytest.mark.parametrize(("difference", "peak"), [({}, 2), ({"model": "another"}, 5), ({"api_key_env": "OTHER"}, 5)])
async def test_tables_with_one_host_key_and_model_share_their_lowest_limit(
    sqlite_project, server, monkeypatch, difference, peak
):
    monkeypatch.setenv("OTHER", "another account's key")
    release = threading.Event()
    server.respond = lambda request: Reply(until=release, delay=0.01)
    models = {"default": server.settings(max_concurrent=2), "long": server.settings(max_concurrent=3, **difference)}
    sqlite_project.configure(models=models)
    async with sqlite_project.open(TWINS[0]) as reach, sqlite_project.open(TWINS[1], defaults={"model": "long"}):
        tasks = [await reach.submit(twin, "why?") for twin in TWINS[:2] * 6]
        await until(lambda: server.active >= peak)
        for task in tasks[-2:]:
            await until_state(task, "suspended")
        release.set()
        await asyncio.gather(*(task.result() for task in tasks))
    assert server.peak == peak


async def test_a_meter_without_prices_stops_under_a_pools_cap_even_if_it_cannot_wait(sqlite_project, server):
    @agent
    async def blocking(ctx: Context) -> str:
        meter = Meter(ctx, url=server.url, model="unpriced")
        meter.begin_blocking()
        meter.end()
        return "sent"

    async with sqlite_project.open(blocking) as reach:
        pool = Account("pool", max_cost=1, title="batch b")
        task_id = await Host(reach).submit(blocking, None, lambda _: Change([], [], []), pool=pool)
        with pytest.raises(NeedsReview, match="max_cost of batch b cannot be kept, since 'unpriced' at"):
            await reach.task(task_id).result()


async def test_high_goes_first_within_a_limit(project, server):
    server.queue(Reply(until=(release := threading.Event())))
    async with project.open(ask, models={"default": server.settings(max_concurrent=1)}) as reach:
        tasks = [await reach.submit(ask, "first")]
        await until(lambda: server.requests)
        for lane in "low", "normal", "high":
            tasks.append(await reach.submit(ask, lane, priority=lane))
        for task in tasks[1:]:
            assert "model default" in (await until_state(task, "suspended")).reason
        release.set()
        await asyncio.gather(*(task.result() for task in tasks))
    assert [request.user for request in server.requests] == ["first", "high", "normal", "low"]


async def test_a_cancelled_request_gives_its_place_back(project, server):
    server.queue(Reply(delay=600))
    async with project.open(ask, models={"default": server.settings(max_concurrent=1)}) as reach:
        stuck = await reach.submit(ask, "stuck")
        await until(lambda: server.requests)
        waiting = await reach.submit(ask, "waiting")
        await stuck.cancel()
        assert await waiting.result() == "ok"


async def test_a_dead_worker_gives_its_place_back(project, server):
    project.configure(models={"default": server.settings(max_concurrent=1)}, worker={"lease": 1})
    project.app("""
        from reach_core import Context, agent

        @agent
        async def doomed(ctx: Context) -> str:
            return await ctx.complete("Answer.", "stuck")
    """)
    server.queue(Reply(delay=600))
    worker = project.start("worker")
    async with project.open(ask) as reach:
        await reach.submit("doomed")
        await until(lambda: server.requests)
        worker.kill()
        assert await reach.run(ask, "why?") == "ok"


async def test_a_429_slows_every_worker(project, server):
    async with project.open(ask) as reach, project.open(judge):
        await reach.run(ask, "warm")
        server.queue(Reply(status=429, headers={"Retry-After": "1"}))
        server.respond = lambda request: {"score": 1}
        await reach.submit(judge, "this")
        limiter = reach._runtime.service(Models).limiter("default")
        await until(lambda: limiter._traffic.next_at)  # word of the pause has reached the worker that serves `ask`
        await reach.run(ask, "why?")
    assert min(request.time for request in server.requests[2:]) - server.requests[1].time >= 0.99


async def test_three_worker_processes_share_requests_per_minute(project, server):
    project.configure(models={"default": server.settings(requests_per_minute=1200)}, defaults={"retries": 0})
    project.app("""
        import os
        from reach_core import Context, agent

        @agent(concurrency=1)
        async def sign(ctx: Context) -> str:
            return await ctx.complete("Answer.", str(os.getpid()))
    """)
    for _ in range(3):
        project.start("worker")

    def since_all_three_joined():
        joined = {request.user: n for n, request in reversed(list(enumerate(server.requests)))}
        return server.requests[max(joined.values()) :] if len(joined) == 3 else []

    async with project.open() as reach:
        await asyncio.gather(*(reach.submit("sign") for _ in range(900)))
        await until(lambda: len(since_all_three_joined()) >= 60, within=60)
        assert not await reach.review.list()
    shared = since_all_three_joined()
    # 20 a second, with the second's grace that the margin over a whole minute allows. Unshared, it would be 60.
    assert len(shared) <= 20 * (shared[-1].time - shared[0].time + 1)
    assert len({request.user for request in shared[30:]}) == 3
