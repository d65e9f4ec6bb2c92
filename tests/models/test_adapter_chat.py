"""`chat` over each of the three protocols, through the real SDKs. Each plugin tests its providers' own traps."""

import asyncio
import json

import pytest
from reach_anthropic import AnthropicAdapter
from reach_openai import OpenAICompatAdapter

from reach_core import ContextTooLong, File, Message, ModelRejected, ModelUnavailable, ToolCall, Usage
from tests.support.chatting import GO, RATE, answered, ask
from tests.support.model_protocols import SIGNATURE
from tests.support.model_server import Call, Reply, Said

KEY = "sk-secret-0123456789"
PROTOCOLS = {
    "chat": (OpenAICompatAdapter, {}),
    "responses": (OpenAICompatAdapter, {"api": "responses"}),
    "anthropic": (AnthropicAdapter, {}),
}
PICTURE = File(content=b"\x89PNG\xff\xfe", name="a.png", type="image/png")
PAPER = File(content=b"%PDF\xfb\xff", name="b.pdf", type="application/pdf")


@pytest.fixture
async def adapters(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    made = {
        name: kind(kind.Settings(**server.settings(kind.name, api_key_env="MY_KEY", **more)))
        for name, (kind, more) in PROTOCOLS.items()
    }
    yield made
    for adapter in made.values():
        await adapter.close()


@pytest.fixture(params=PROTOCOLS)
def adapter(adapters, request):
    return adapters[request.param]


@pytest.fixture(params=[None, lambda piece: None], ids=["whole", "streamed"])
def on_delta(request):
    return request.param


async def test_a_streamed_reply_is_the_same_as_a_whole_one(adapter, server):
    calls = [Call("rate", {"score": "中\u2028文"}), Call("rate", {"score": 2})]
    reply = Reply("Let me  see.\n", calls=calls, reasoning="Hm, yes.", usage=(100, 7, 60))
    server.queue(reply, reply)
    deltas = []
    whole, streamed = await ask(adapter), await ask(adapter, on_delta=deltas.append)
    for response in whole, streamed:
        assert (response.text, response.finish_reason, response.model) == (reply.text, "stop", "scripted")
        assert [Call(call.name, json.loads(call.arguments)) for call in response.tool_calls] == calls
        assert response.usage == Usage(input_tokens=100, output_tokens=7, cached_tokens=60)
    assert streamed.native == whole.native != {}
    assert list(filter(None, deltas)) == reply.streamed_pieces
    assert "" in deltas


async def test_text_is_passed_on_as_it_comes_and_a_stalled_stream_can_be_left(adapter, server):
    server.queue(Reply("One two three", stall_after=2))
    pieces = asyncio.Queue()
    request = asyncio.create_task(ask(adapter, on_delta=lambda piece: piece and pieces.put_nowait(piece)))
    assert [await pieces.get(), await pieces.get()] == ["One", " two"]
    request.cancel()
    with pytest.raises(asyncio.CancelledError):
        await request
    assert (await ask(adapter)).text == "ok"


@pytest.mark.parametrize(
    "reply",
    [
        Reply("One two three", end_after=3),
        Reply("One two three", calls=[Call("rate")], hang_up=True),
        Reply(events=[]),
        Reply(events=[b"data: [DONE]\n\n"]),
        Reply(events=[b'data: {"cut\n\n']),
        Reply(events=[b"data: [1]\n\n"]),
    ],
    ids=["ends early", "hangs up", "empty", "only done", "not JSON", "no object"],
)
async def test_a_broken_stream_is_worth_another_try(adapter, server, reply):
    server.queue(reply)
    with pytest.raises(ModelUnavailable):
        await ask(adapter, on_delta=lambda piece: None)
    assert len(server.requests) == 1


async def test_an_error_before_the_stream_is_read_as_any_other(adapter, server):
    server.queue(Reply("prompt is too long", status=400), Reply(body={"error": {"message": "No.", "code": 400}}))
    with pytest.raises(ContextTooLong):
        await ask(adapter, on_delta=lambda piece: None)
    with pytest.raises(ModelRejected, match=r"No\."):
        await ask(adapter, on_delta=lambda piece: None)


@pytest.mark.parametrize("label", ["application/json", "text/event-stream"])
async def test_a_server_that_does_not_stream_gives_one_delta(adapter, server, label):
    whole = Reply("All at once.")
    server.respond = lambda request: Reply(body=request.wire.whole(whole), headers={"Content-Type": label})
    deltas = []
    await ask(adapter, on_delta=deltas.append)
    assert deltas == ["All at once."]


async def test_a_stream_that_is_labelled_as_json_is_still_one(adapter, server):
    server.queue(Reply("One two", headers={"Content-Type": "application/json"}))
    assert (await ask(adapter, on_delta=lambda piece: None)).text == "One two"


async def test_a_page_in_place_of_a_stream_is_quoted(adapter, server):
    server.queue(Reply(body=b"<html>Sign in to the network.</html>", headers={"Content-Type": "text/html"}))
    with pytest.raises(ModelUnavailable, match="Sign in to the network"):
        await ask(adapter, on_delta=lambda piece: None)


async def test_a_ping_need_not_be_json(adapter, server):
    def respond(request):
        events = (event for _, event in request.wire.events(Reply("Here."), request.body))
        return Reply(events=[b"event: ping\ndata: 2027-01-02 10:00\n\n", *events])

    server.respond = respond
    assert (await ask(adapter, on_delta=lambda piece: None)).text == "Here."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
async def test_a_reply_is_utf_8_whatever_its_label(adapter, server, on_delta, encoding):
    def respond(request):
        body = json.dumps(request.wire.whole(Reply("café")), ensure_ascii=False).encode(encoding)
        return Reply(body=body, headers={"Content-Type": "application/json; charset=ISO-8859-1"})

    server.respond = respond
    assert (await ask(adapter, on_delta=on_delta)).text == "café"


ARGUMENTS = b'{"sums": [12345678901234567.89, 19.90, 1e999, 0.5], "to": "Zo\xc3\xab"}'


@pytest.mark.parametrize(
    ("protocol", "reply"),
    [
        ("anthropic", b'{"content": [{"type": "tool_use", "name": "rate", "input": %s}], "stop_reason": "tool_use"}'),
        ("chat", b'{"choices": [{"message": {"tool_calls": [{"function": {"name": "rate", "arguments": %s}}]}}]}'),
        (
            "chat",
            b'data: {"choices": [{"delta": {"tool_calls": [{"function": {"name": "rate", "arguments": %s}}]}, '
            b'"finish_reason": "stop"}]}',
        ),
        (
            "responses",
            b'data: {"type": "response.completed", '
            b'"response": {"output": [{"type": "function_call", "name": "rate", "arguments": %s}]}}',
        ),
    ],
    ids=["anthropic", "chat", "chat streamed", "responses streamed"],
)
async def test_arguments_that_come_as_an_object_keep_their_digits(adapters, server, protocol, reply):
    server.queue(Reply(body=reply % ARGUMENTS))
    response = await ask(adapters[protocol], on_delta=(lambda piece: None) if reply.startswith(b"data") else None)
    assert response.tool_calls[0].arguments == ARGUMENTS.decode()


async def test_a_stream_may_be_split_anywhere_and_hold_comments(adapter, server):
    def respond(request):
        events = (event for _, event in request.wire.events(Reply("中\u2028文"), request.body))
        texts = (json.dumps(event, ensure_ascii=False, indent=0) for event in events if isinstance(event, dict))
        lines = ("data:" + text.replace("\n", "\r\ndata: ") for text in texts)
        stream = "\r\n\r\n: keep-alive\r\n\r\n".join(lines).encode()
        return Reply(events=[stream[start : start + 2] for start in range(0, len(stream), 2)])

    server.respond = respond
    assert (await ask(adapter, on_delta=lambda piece: None)).text == "中\u2028文"


async def test_neither_the_key_nor_a_character_comes_apart_between_deltas(adapter, server):
    pieces = ["Yes", f" {KEY[:5]}", KEY[5:9], f"{KEY[9:]} \ud83d", "\ude00 s"]
    server.queue(Reply(pieces=pieces, calls=[Call("rate", {"key": KEY})], reasoning=KEY))
    deltas = []
    response = await ask(adapter, on_delta=deltas.append)
    assert "".join(deltas) == response.text == "Yes [key] 😀 s"
    assert KEY not in repr(response)


async def test_every_call_gets_arguments_and_an_id_of_its_own(adapter, server, on_delta):
    server.queue([Call("a", "", id=""), Call("b", id="same"), Call("c", id="same")], Call("d", id="same"))
    first = await ask(adapter, on_delta=on_delta)
    second = await ask(adapter, GO, *answered(first), on_delta=on_delta)
    calls = [*first.tool_calls, *second.tool_calls]
    assert [(call.name, call.arguments) for call in calls] == [(name, "{}") for name in "abcd"]
    assert len({"", *(call.id for call in calls)}) == 5
    assert calls[1].id == "same"


async def test_arguments_that_are_cut_off_stay_as_they_were_written(adapter, server):
    server.queue(Reply(calls=[Call("rate", '{"a": 1, "b": "unfini')], finish="length"))
    response = await ask(adapter, on_delta=lambda piece: None)
    assert (response.finish_reason, response.tool_calls[0].arguments) == ("length", '{"a": 1, "b": "unfini')


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]", '{"a": NaN}', "{} {}"])
async def test_malformed_arguments_go_back_inside_valid_json(adapter, server, arguments):
    said = Message(role="assistant", tool_calls=[ToolCall(id="a", name="rate", arguments=arguments)])
    await ask(adapter, GO, said, Message(role="tool", tool_call_id="a", is_error=True))
    assert server.requests[0].messages[1].calls == [Call("rate", {"malformed_arguments": arguments})]


@pytest.mark.parametrize(("name", "sent"), [("rate<|x|>", "rate__x__"), ("", "_"), ("x" * 65, "x" * 64)])
async def test_a_name_that_the_model_made_up_goes_back_as_one_that_servers_take(adapter, server, name, sent):
    server.queue(Call(name))
    await ask(adapter, GO, *answered(await ask(adapter)))
    assert server.requests[1].messages[1].calls == [Call(sent)]


@pytest.mark.parametrize("source", PROTOCOLS)
async def test_a_history_goes_on_over_any_protocol_with_reasoning_only_where_it_came_from(
    adapters, adapter, server, source
):
    calls = [Call("rate", {"score": 1}, id="functions.rate:0"), Call("rate", {"score": 2})]
    server.queue(Reply("Rating.", calls=calls, reasoning="A thought."))
    history = [GO, *answered(await ask(adapters[source])), Message(role="user", text="And?")]
    await ask(adapter, *(Message.model_validate_json(message.model_dump_json()) for message in history))
    request = server.requests[1]
    results = [Said("tool", "Done.")] * 2
    assert request.messages == [
        Said("user", "Go."),
        Said("assistant", "Rating.", calls),
        *results,
        Said("user", "And?"),
    ]
    assert request.tools["rate"]["parameters"] == RATE.parameters
    assert ("A thought." in str(request.body)) == (adapter is adapters[source])
    assert (SIGNATURE in str(request.body)) == (adapter is adapters[source] and source != "chat")


async def test_a_reply_without_reasoning_stores_nothing_twice(adapter, server, on_delta):
    server.queue(Reply("Rating.", calls=[Call("rate")]))
    assert (await ask(adapter, on_delta=on_delta)).native == {}


async def test_files_go_with_a_users_message_and_a_tools_result(adapter, server):
    sound = File(content=b"RIFF", name="c.wav", type="audio/wav")
    calls = [ToolCall(id=name, name="rate", arguments="{}") for name in "ab"]
    await ask(
        adapter,
        Message(role="user", text="Look.", files=[PICTURE, PAPER]),
        Message(role="assistant", tool_calls=calls),
        Message(role="tool", tool_call_id="a", files=[PAPER, sound]),
        Message(role="tool", tool_call_id="b", text="Here.", files=[PICTURE]),
    )
    (request,) = server.requests
    assert request.files == [(file.type, file.content) for file in (PICTURE, PAPER, PAPER, PICTURE)]
    assert request.messages[0].text == "Look."
    assert "c.wav cannot be shown" in request.results[0]


@pytest.mark.parametrize("is_the_provider", [False, True])
async def test_a_schema_goes_with_tools_only_where_it_leaves_the_model_free_to_call_them(
    adapter, server, is_the_provider
):
    if is_the_provider:
        adapter.host = f"api.{adapter.name}.com"
    await ask(adapter, response_format=RATE.parameters)
    await ask(adapter, response_format=RATE.parameters, tools=[])
    assert [bool(request.schema) for request in server.requests] == [is_the_provider, True]
