"""What the trace holds of a script's requests, and that the script notices nothing."""

import gzip
import json
import multiprocessing
import threading
from types import SimpleNamespace

import anthropic
import httpx2
import openai
import pytest

from reach_core import Context, agent
from tests.support.model_server import Call, Reply
from tests.support.project import until

SCRIPT = """
import anthropic, openai

MESSAGES = [{"role": "user", "content": "hello"}]
client = {client}

{definition}
"""
REQUESTS = {
    "chat": (
        "openai.{}OpenAI",
        'chat.completions.create(model="scripted", messages=[{"role": "system", "content": "Be brief."}, *MESSAGES]',
        "reply.choices[0].message.content",
        'event.choices[0].delta.content or ""',
    ),
    "responses": (
        "openai.{}OpenAI",
        'responses.create(model="scripted", instructions="Be brief.", input=MESSAGES',
        "reply.output_text",
        'event.delta if event.type == "response.output_text.delta" else ""',
    ),
    "messages": (
        "anthropic.{}Anthropic",
        'messages.create(model="scripted", max_tokens=50, system="Be brief.", messages=MESSAGES',
        "reply.content[0].text",
        'event.delta.text if event.type == "content_block_delta" else ""',
    ),
}


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("protocol", REQUESTS)
async def test_an_unedited_script_is_in_the_trace(
    sqlite_project, server, table, key, run, stored, protocol, is_async, streamed
):
    kind, create, whole, piece = REQUESTS[protocol]
    model = table("anthropic" if protocol == "messages" else "openai")
    client = f"{kind.format('Async' if is_async else '')}(base_url={model['base_url']!r}, api_key={key!r})"
    a, wait = ("async ", "await ") if is_async else ("", "")
    definition = f"""
{a}def ask():
    {a}with client:
        reply = {wait}client.{create}, stream={streamed})
        return {f'"".join([{piece} {a}for event in reply])' if streamed else whole}
"""
    sqlite_project.write("script.py", SCRIPT.replace("{client}", client).replace("{definition}", definition))
    server.queue(Reply("Hello there", usage=(30, 7, 20)))

    done = await run("ask", gateway={"ask": {"function": "script.py:ask"}}, models={"mine": model})

    assert done.result == "Hello there"
    [attempt], [request] = done.attempts, server.requests
    assert (attempt.system_prompt, attempt.user_prompt, attempt.text) == ("Be brief.", "hello", "Hello there")
    assert (attempt.model, attempt.outcome, attempt.finish_reason) == ("mine", "captured", "stop")
    assert (*done.tokens, done.call.usage.cached_tokens) == (30, 7, 20)
    assert done.call.usage.cost == pytest.approx(0.044)
    assert key in (request.headers.get("x-api-key") or request.headers["authorization"])
    assert b"Hello there" in stored() and key.encode() not in stored()


async def test_a_stream_holds_the_same_events_inside_a_call_as_outside(chat, run):
    def events(**options):
        return [event.to_dict() for event in chat(stream=True, **options)]

    @agent
    def both() -> list:
        return [events(), events(stream_options={"include_usage": True})]

    done = await run(both)
    assert done.result == [events(), events(stream_options={"include_usage": True})]
    assert len(done.result[1]) == len(done.result[0]) + 1
    assert done.tokens == (20, 10)


async def test_a_stream_reaches_the_script_while_it_is_still_being_written(server, chat, run):
    go_on = threading.Event()
    server.queue(Reply(pieces=["one", " two"], stall_after=1, until=go_on))

    @agent
    def read() -> str:
        text = ""
        for event in chat(stream=True):
            if text := text + (event.choices[0].delta.content or ""):
                go_on.set()
        return text

    assert (await run(read)).result == "one two"


async def test_a_server_that_refuses_to_report_a_streams_usage_gets_the_scripts_own_request(server, chat, run):
    server.respond = lambda r: Reply("no stream_options here", status=422) if "stream_options" in r.body else "fine"

    @agent
    def twice() -> list:
        return ["".join(event.choices[0].delta.content or "" for event in chat(stream=True)) for _ in range(2)]

    done = await run(twice)
    assert done.result == ["fine", "fine"]
    assert (len(server.requests), len(done.attempts), done.call.usage.unmeasured) == (3, 2, 2)


async def test_a_compressed_stream_in_odd_chunks_is_read(chat, run):
    events = [
        {"choices": [{"index": 0, "delta": {"content": "größer"}, "finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}},
    ]
    text = "".join(f"data: {json.dumps(each, ensure_ascii=False)}\r\n\r\n" for each in events) + "data: [DONE]"
    chunks = [bytes([byte]) for byte in gzip.compress(text.encode(), compresslevel=0)]
    headers = {"content-encoding": "gzip", "content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=iter(chunks)))

    @agent
    def read() -> list:
        with openai.OpenAI(api_key="none", http_client=httpx2.Client(transport=transport)) as client:
            return [event.choices[0].delta.content for event in chat(through=client, stream=True)]

    done = await run(read)
    assert (done.result, done.tokens) == (["größer"], (3, 2))


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
async def test_a_conversation_with_tools_and_an_image_is_written_out(server, client, run, streamed):
    server.queue(Call("weather", {"city": "Bergen"}))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Where?"}, image]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "rain"},
    ]

    @agent
    def ask() -> None:
        list(client.chat.completions.create(model="scripted", messages=messages, stream=streamed))

    [attempt] = (await run(ask)).attempts
    assert attempt.user_prompt == 'user: Where?\n[image_url]\n\nassistant: weather({"city": "Oslo"})\n\ntool: rain'
    assert attempt.text == 'weather({"city": "Bergen"})'


@pytest.mark.parametrize("as_one_text", [False, True], ids=["messages", "one text"])
async def test_a_growing_conversation_is_stored_once(server, client, run, as_one_text):
    lines = [f"line {number} " + "x" * 3000 for number in range(6)]
    server.respond = lambda request: "ok"

    @agent
    def talk() -> None:
        for count in range(2, 7):
            texts = [" ".join(lines[:count])] if as_one_text else lines[:count]
            client.chat.completions.create(model="scripted", messages=[{"role": "user", "content": t} for t in texts])

    for _ in range(2):  # each call's trace stands alone
        first, *later = [attempt.user_prompt for attempt in (await run(talk)).attempts]
        assert lines[0] in first and lines[1] in first
        for prompt, line in zip(later, lines[2:], strict=True):
            assert "as in an earlier request" in prompt and prompt.endswith(line) and len(prompt) < 3500


async def test_what_the_trace_leaves_out_is_still_charged_where_no_usage_is_reported(server, chat, run):
    server.respond = lambda request: Reply(usage=None)

    @agent(max_tokens_per_task=2500)
    def ask() -> None:
        for _ in range(9):
            chat("x" * 3000)

    assert (await run(ask)).review.startswith("budget")
    assert len(server.requests) == 3


async def test_embeddings_count(server, run):
    body = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 4, "total_tokens": 4}}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=body))

    @agent
    def embed() -> list:
        with openai.OpenAI(api_key="none", http_client=httpx2.Client(transport=transport)) as client:
            return client.embeddings.create(model="small", input=["a", "b"]).data[0].embedding

    done = await run(embed)
    assert (done.result, done.tokens, done.attempts[0].user_prompt) == ([0.5], (4, 0), "a\nb")


async def test_a_table_lends_its_prices_only_to_its_own_host_and_model(table, chat, run):
    @agent
    def ask() -> None:
        chat()
        chat(model="other")

    elsewhere = table() | {"model": "other", "base_url": "http://127.0.0.1:1/v1"}
    done = await run(ask, models={"here": table(), "elsewhere": elsewhere})
    assert [(each.model, each.usage.cost) for each in done.attempts] == [("here", 0.02), ("other", None)]


async def test_the_sdks_own_retries_are_failed_requests_and_count_no_tokens(server, chat, run):
    server.queue(*(Reply("busy", status=status, headers={"retry-after-ms": "1"}) for status in (429, 500)))

    @agent
    def ask() -> None:
        chat()

    done = await run(ask)
    assert [each.error_type for each in done.attempts] == ["429", "500", None]
    assert done.tokens == (10, 5)


@pytest.mark.parametrize(
    ("reply", "error_type", "raises"),
    [
        (Reply("one two three four", hang_up=True), "connection", True),
        (Reply("one two three four", end_after=2), "connection", False),
        (Reply(events=[{"error": {"message": "overloaded", "code": 503}}]), "503", True),
        (Reply(events=[b"data: {broken\n\n"]), "connection", True),
    ],
)
async def test_a_broken_stream_is_a_failed_request(server, chat, run, reply, error_type, raises):
    server.queue(reply)

    @agent
    def read() -> bool:
        try:
            list(chat(stream=True))
        except (openai.APIError, ValueError):
            return True
        return False

    done = await run(read)
    assert (done.result, [each.error_type for each in done.attempts]) == (raises, [error_type])
    assert done.call.usage.unmeasured == 1


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
async def test_a_key_in_a_prompt_an_answer_or_an_uncaught_error_is_not_stored(server, key, chat, run, stored, streamed):
    message = f"bad key {key}"
    server.queue(message, Reply(events=[{"error": {"message": message}}]) if streamed else Reply(message, status=401))

    @agent(retries=0)
    def ask() -> None:
        assert chat(f"my key is {key}").choices[0].message.content == message
        list(chat(stream=streamed))

    done = await run(ask)
    assert "bad key [key]" in done.review and "bad key [key]" in done.attempts[1].error
    assert (done.attempts[0].user_prompt, done.attempts[0].text) == ("my key is [key]", "bad key [key]")
    assert key.encode() not in stored()


@pytest.mark.parametrize("adapter", ["openai", "anthropic"])
async def test_our_own_adapters_are_counted_once_and_a_request_in_a_check_too(table, chat, async_client, run, adapter):
    @agent(max_tokens_per_task=100)
    async def ask(ctx: Context) -> str:
        return await ctx.complete("", "hello", check=lambda answer: chat(answer, async_client))

    done = await run(ask, models={"default": table(adapter)})
    assert sorted(each.outcome for each in done.attempts) == ["captured", "clean"]
    assert done.tokens == (20, 10)


async def test_the_body_of_our_own_adapters_request_is_not_parsed(table, run, monkeypatch):
    """A tool loop sends its whole conversation at every turn, so reading it again would be much work."""
    parsed = []
    monkeypatch.setattr("reach_capture.round_trip.json", SimpleNamespace(loads=parsed.append))

    @agent
    async def ask(ctx: Context) -> str:
        return await ctx.complete("", "hello")

    assert (await run(ask, models={"default": table()})).result == "You said hello"
    assert parsed == []


@pytest.mark.parametrize(
    ("recorded", "tokens"),
    [
        ([(10, 5), (30, 7)], (40, 12)),
        ([(40, 12)], (40, 12)),
        ([(10, 5), (10, 5)], (50, 17)),
        ([(100, 50)], (140, 62)),
    ],
    ids=["each", "their sum", "one more of the same", "another provider's"],
)
async def test_record_usage_counts_only_what_was_not_captured(server, chat, run, recorded, tokens):
    server.queue(Reply(usage=(10, 5)), Reply(usage=(30, 7)))

    @agent
    async def ask(ctx: Context) -> None:
        def both():
            chat()
            chat()
            for read, written in recorded:
                ctx.record_usage(input_tokens=read, output_tokens=written)

        await ctx.step(both)

    assert (await run(ask)).tokens == tokens


async def test_record_usage_in_a_stream_or_with_anthropics_figures_adds_only_its_cost(server, chat, run):
    server.queue(Reply(usage=(30, 7, 20)))

    @agent
    def ask(ctx: Context) -> None:
        with anthropic.Anthropic(base_url=server.url, api_key="none") as claude:
            reply = claude.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "hi"}])
        ctx.record_usage(input_tokens=reply.usage.input_tokens, output_tokens=reply.usage.output_tokens, cost=0.5)
        for event in chat(stream=True, stream_options={"include_usage": True}):
            if usage := event.usage:
                ctx.record_usage(input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)

    done = await run(ask)
    assert (done.tokens, done.call.usage.cost) == ((40, 12), 0.5)


async def test_a_thread_counts_for_its_call_and_is_left_alone_once_that_has_ended(sqlite_project, server, chat):
    ended, threads = threading.Event(), []

    @agent(max_tokens_per_task=20)
    def ask() -> None:
        threads.extend([threading.Thread(target=chat), threading.Thread(target=lambda: ended.wait() and chat("late"))])
        for thread in threads:
            thread.start()
        threads[0].join()

    async with sqlite_project.open(ask) as reach:
        task = await reach.submit(ask)
        await task.result()
        ended.set()
        await until(lambda: not threads[1].is_alive())
        list(chat("outside", stream=True))
        assert (await task.trace()).usage.tokens == 15
    assert [request.user for request in server.requests] == ["hello", "late", "outside"]
    assert "stream_options" not in server.requests[-1].body


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_forked_child_of_a_call_without_a_cap_is_left_alone(server, chat, run):
    @agent
    def ask() -> int:
        child = multiprocessing.get_context("fork").Process(target=chat)
        child.start()
        child.join()
        return child.exitcode

    done = await run(ask)
    assert (done.result, done.attempts, len(server.requests)) == (0, [], 1)


async def test_a_worker_with_the_plugin_turned_off_captures_nothing(chat, run):
    @agent
    def ask() -> None:
        chat()

    assert len((await run(ask)).attempts) == 1
    assert (await run(ask, plugins={"disabled": ["capture"]})).attempts == []
