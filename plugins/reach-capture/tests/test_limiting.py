"""Caps, shared limits and replay, for requests that a call's own code sends."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest
from reach_gateway import wrap

from reach_core import Context, Meter, ModelResponse, Usage, agent
from tests.support.model_server import Reply
from tests.support.project import until


@pytest.mark.parametrize("cap", [{"max_tokens_per_task": 40}, {"max_cost_per_task": 0.05}], ids=["tokens", "cost"])
async def test_a_cap_stops_a_script_that_catches_everything_and_a_retry_lets_it_finish(
    project, server, table, chat, outcome, cap
):
    def five():
        for _ in range(5):
            with suppress(BaseException):
                chat()
        return "done"

    project.configure(models={"default": table()})
    async with project.open(script := wrap(five, **cap)) as reach:
        task = await reach.submit(script)
        stopped = await outcome(reach, task)
        assert stopped.review.startswith("budget: the task has")
        assert (stopped.tokens, len(server.requests)) == ((30, 15), 3)

        await reach.review.retry(task.id, **({"max_tokens": 999} if "max_tokens_per_task" in cap else {"max_cost": 9}))
        assert await task.result(30) == "done"
    assert len(server.requests) == 8


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
async def test_a_pool_of_processes_sends_nothing_under_a_cap(sqlite_project, server, run, method):
    sqlite_project.write(
        "script.py",
        f"""
        import multiprocessing, openai

        def one(text):
            with openai.OpenAI(base_url="{server.url}/v1", api_key="unused") as client:
                client.chat.completions.create(model="scripted", messages=[dict(role="user", content=text)])

        def ask():
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                pool.map(one, "abc")
        """,
    )
    done = await run("ask", gateway={"ask": {"function": "script.py:ask", "max_tokens_per_task": 20}})
    assert "wrap the script as a command" in done.review
    assert server.requests == []


async def test_a_cap_holds_for_a_pool_of_threads(server, chat, run):
    def many():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(chat, map(str, range(16))))

    done = await run(wrap(many, max_tokens_per_task=40))
    assert done.review.startswith("budget")
    assert (done.call.usage.tokens, len(server.requests)) == (45, 3)


@pytest.mark.parametrize("has_table", [False, True])
async def test_a_request_without_prices_is_not_sent_under_a_cost_cap(server, chat, run, has_table):
    @agent(max_cost_per_task=1)
    def ask() -> str:
        with suppress(Exception):
            chat()
        return "a fallback"

    done = await run(ask, models={"default": server.settings()} if has_table else {})
    assert done.review.startswith("budget: max_cost_per_task cannot be kept") and "has no prices" in done.review
    assert server.requests == []


async def test_a_steps_fallback_after_a_refusal_is_not_recorded_but_its_sibling_is(sqlite_project, chat, outcome):
    refused, runs = threading.Event(), []

    def ask(text):
        try:
            return chat(text).choices[0].message.content
        except BaseException:
            refused.set()
            return "a fallback"

    def sibling():
        runs.append(refused.wait())
        threading.Event().wait(0.1)  # so that the other step returns first

    @agent(max_tokens_per_task=10)
    async def both(ctx: Context) -> list:
        return [await ctx.step(ask, "a"), *await ctx.gather(ctx.step(sibling), ctx.step(ask, "b"))]

    async with sqlite_project.open(both) as reach:
        task = await reach.submit(both)
        assert (await outcome(reach, task)).review.startswith("budget")
        await reach.review.retry(task.id, max_tokens=100)
        assert await task.result(30) == ["You said a", None, "You said b"]
        assert ((await task.trace()).usage.tokens, runs) == (30, [True])


async def test_a_request_does_not_wait_for_the_reservation_of_its_own_step(server, chat, run):
    @agent(max_tokens_per_task=200)
    async def ask(ctx: Context) -> None:
        def with_another_provider(number):
            chat(str(number))
            ctx.record_usage(input_tokens=100, output_tokens=1)

        for number in range(3):
            await ctx.step(with_another_provider, number)

    done = await run(ask)
    assert done.review.startswith("budget")
    assert (done.call.usage.tokens, len(server.requests)) == (232, 2)


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
async def test_a_blocking_client_on_the_workers_loop_is_counted_and_capped(server, chat, run, streamed):
    @agent(max_tokens_per_task=40)
    async def ask() -> None:
        for _ in range(9):
            list(chat(stream=streamed))

    done = await run(ask)
    assert done.review.startswith("budget")
    assert len(server.requests) == 3 and done.tokens == (30, 15)


async def test_a_blocking_client_on_the_workers_loop_cannot_wait_for_a_limit(server, table, chat, run):
    @agent
    async def ask() -> None:
        chat()

    assert "use the SDK's async client" in (await run(ask, models={"default": table(max_concurrent=1)})).review
    assert server.requests == []


async def test_a_blocking_request_does_not_wait_for_an_async_one_on_the_loop_that_it_blocks(server, chat, run):
    server.queue(Reply(until=(let_go := threading.Event())))

    async def mixed():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            first = asyncio.create_task(chat("first", client))
            await until(lambda: server.requests)
            chat("second")
            let_go.set()
            await first

    assert (await run(wrap(mixed, max_tokens_per_task=100))).tokens == (20, 10)


async def test_scripts_and_ctx_complete_share_max_concurrent(project, server, table, chat, async_client):
    server.respond = lambda request: Reply(delay=0.03)

    @agent
    async def everyone(ctx: Context) -> None:
        def blocking(text):
            chat(text)

        await ctx.gather(
            *(ctx.complete("", str(n)) for n in range(3)),
            *(ctx.step(blocking, str(n)) for n in range(3)),
            *(chat(str(n), async_client) for n in range(3)),
        )

    project.configure(models={"default": table(max_concurrent=2)})
    async with project.open(everyone) as reach:
        await reach.run(everyone)
    assert (len(server.requests), server.peak) == (9, 2)


async def test_a_script_keeps_its_slot_while_it_waits_for_a_rate_limit(sqlite_project, server, table, chat, outcome):
    def twice(name):
        chat(name)
        chat(name)

    sqlite_project.configure(models={"default": table(requests_per_minute=300)})
    async with sqlite_project.open(script := wrap(twice, concurrency=1)) as reach:
        tasks = [await reach.submit(script, name) for name in "ab"]
        first, last = [await outcome(reach, task) for task in tasks]
    assert [request.user for request in server.requests] == ["a", "a", "b", "b"]
    assert last.attempts[-1].started_at - first.attempts[0].started_at > 0.4


async def test_a_429_holds_everyones_requests(server, table, chat, client, run):
    server.queue(Reply(status=429, headers={"retry-after-ms": "300"}))

    @agent
    def ask(ctx: Context) -> None:
        with pytest.raises(openai.RateLimitError):
            chat(through=client.with_options(max_retries=0))
        ctx.block_on(ctx.complete("", "hello"))

    await run(ask, models={"default": table()})
    first, second = server.requests
    assert second.time - first.time > 0.29


@pytest.mark.parametrize("closes", [False, True], ids=["left open", "closed"])
async def test_a_stream_that_the_script_stops_reading_holds_nothing_back(server, table, chat, run, closes):
    server.queue(Reply(pieces=["one", " two"], stall_after=1 if closes else None))

    @agent(max_tokens_per_task=100)
    def ask() -> None:
        stream = chat(stream=True)
        next(event for event in stream if event.choices[0].delta.content)
        if closes:
            stream.close()
        chat()

    first, second = (await run(ask, models={"default": table(max_concurrent=1)})).attempts
    assert (first.text, first.error_type) == (("one", "cancelled") if closes else ("one two", None))
    assert (first.usage.unmeasured, second.outcome) == (int(closes), "captured")


async def test_a_request_that_a_cancel_cuts_off_counts_and_the_thread_sends_no_more(sqlite_project, server, chat):
    server.queue(Reply(until=(let_go := threading.Event())))
    stopped = []

    @agent(max_tokens_per_task=100)
    def ask() -> None:
        chat()
        try:
            chat()
        except BaseException as error:
            stopped.append(type(error))

    async with sqlite_project.open(ask) as reach:
        task = await reach.submit(ask)
        await until(lambda: server.requests)
        await task.cancel()
        assert (await task.trace()).usage.unmeasured == 1
    let_go.set()
    assert await until(lambda: stopped) == [asyncio.CancelledError]
    assert len(server.requests) == 1


async def test_requests_leave_nothing_for_a_replay_to_match(server, chat, async_client, run):
    async def ask(text: str) -> str:
        return (await chat(text, async_client)).choices[0].message.content

    @agent
    async def twice(ctx: Context) -> list:
        for _ in range(3 - ctx.attempt):
            async for _ in await chat(f"attempt {ctx.attempt}", async_client, stream=True):
                pass
        answers = await asyncio.gather(ctx.step(ask, "a"), ctx.step(ask, "b"))
        if ctx.attempt == 1:
            raise ConnectionError("so that it replays")
        return answers

    done = await run(twice)
    assert done.result == ["You said a", "You said b"]
    assert sorted(request.user for request in server.requests) == ["a", "attempt 1", "attempt 1", "attempt 2", "b"]
    assert done.tokens == (50, 25)


async def test_a_replay_that_waits_in_line_for_longer_than_its_timeout_goes_on(table, chat, async_client, run):
    @agent(timeout=1.5)
    async def twice(ctx: Context) -> str:
        await chat(through=async_client)
        word = await ctx.step(str.upper, "done")
        if ctx.attempt == 1:
            raise ConnectionError("so that it replays")
        return word

    await chat("warm-up", async_client)
    assert (await run(twice, models={"default": table(requests_per_minute=24)})).result == "DONE"


async def test_a_plugins_own_meter_is_the_only_one_that_counts(server, table, chat, async_client, run):
    @agent
    async def ask(ctx: Context) -> None:
        async with Meter(ctx, url=server.url, model="scripted", user_prompt="its own") as meter:
            await chat(through=async_client)
            usage = Usage(input_tokens=10, output_tokens=5)
            meter.end(ModelResponse(text="ok", finish_reason="stop", model="scripted", usage=usage))

    [attempt] = (await run(ask, models={"default": table()})).attempts
    assert (attempt.user_prompt, attempt.usage.cost) == ("its own", 0.02)
