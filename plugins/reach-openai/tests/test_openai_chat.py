"""Tools, histories and streams, as the servers that speak OpenAI's two APIs are known to get them wrong."""

import json

import pytest
from reach_openai import OpenAICompatAdapter

from reach_core import (
    ContextTooLong,
    Message,
    ModelAccessDenied,
    ModelError,
    ModelRejected,
    ModelThrottled,
    ModelUnavailable,
    ToolCall,
)
from tests.support.chatting import GO, RATE, answered, ask
from tests.support.model_server import Call, ModelServer, Reply

FOREIGN = [
    GO,
    Message(role="assistant", tool_calls=[ToolCall(id="toolu_01", name="rate", arguments="{}")]),
    Message(role="tool", tool_call_id="toolu_01", text="Done."),
]
SIGNED = {"google": {"thought_signature": "abc"}}
over_responses = pytest.mark.parametrize("adapter", [{"api": "responses"}], indirect=True, ids=["responses"])


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def adapter(server, request):
    adapter = OpenAICompatAdapter(OpenAICompatAdapter.Settings(**server.settings(**getattr(request, "param", {}))))
    yield adapter
    await adapter.close()


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def part(name=None, arguments=None, **more):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


async def play(adapter, server, *events):
    server.queue(Reply(events=events))
    return await ask(adapter, on_delta=lambda piece: None)


def refuse(server, when, message, status=400):
    server.respond = lambda request: Reply(message, status=status) if when(request) else "ok"


TWO_CALLS = {
    "no index": [part("f", '{"a"', id="1"), part(None, ":1}"), part("g", "{}", id="2")],
    "both at index 0": [
        part("f", '{"a":1}', id="1", index=0),
        part("g", "{", id="2", index=0),
        part(None, "}", index=0),
    ],
    "id and name repeated": [part("f", '{"a"', id="1", index=0), part("f", ":1}", id="1", index=0), part("g", index=1)],
    "interleaved": [part("f", '{"a"', id="1", index=0), part("g", id="2", index=1), part(None, ":1}", index=0)],
    "interleaved by id": [part("f", '{"a"', id="1"), part("g", id="2"), part(None, ":1}", id="1")],
    "a new id in every chunk": [part("f", '{"a"', id="1", index=0), part("", ":1}", id="2", index=0), part("g")],
    "an empty call": [part("f", '{"a":1}', id="1", index=0), part("g", id="2", index=1), part("", "", index=2)],
    "objects for arguments": [part("f", {"a": 1}), part("g", {})],
}


@pytest.mark.parametrize("events", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_calls_are_told_apart_however_they_are_streamed(adapter, server, events):
    response = await play(adapter, server, *events, chunk("stop"))
    assert [(call.name, json.loads(call.arguments)) for call in response.tool_calls] == [("f", {"a": 1}), ("g", {})]
    assert response.finish_reason == "stop"


async def test_two_calls_of_one_tool_without_id_or_index_stay_two(adapter, server):
    events = part("f", '{"a":'), part("f", "{}}"), part("f", '{"a":2}'), chunk("stop")
    assert [call.arguments for call in (await play(adapter, server, *events)).tool_calls] == ['{"a":{}}', '{"a":2}']


@pytest.mark.parametrize(
    ("reasons", "meaning"),
    [(("tool_calls", "stop"), "stop"), (("length", "stop"), "length"), (("tool_calls", "error"), "other")],
)
async def test_a_stream_may_finish_twice(adapter, server, reasons, meaning):
    response = await play(adapter, server, part("f", "{}", id="1"), *map(chunk, reasons))
    assert (response.finish_reason, len(response.tool_calls), response.usage.unmeasured) == (meaning, 1, 1)


async def test_a_whole_reply_is_kept_if_the_connection_breaks_before_its_usage(adapter, server):
    server.queue(Reply(events=[chunk("stop", content="Yes."), b"data: [DONE]\n\n"], hang_up=True))
    assert (await ask(adapter, on_delta=lambda piece: None)).text == "Yes."


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        ({"error": {"message": "Oh no", "type": "server_error"}}, ModelUnavailable),
        ({"error": {"message": "Oh no", "code": 429}}, ModelThrottled),
        ({"choices": [{"error": {"message": "Oh no", "code": 402}}]}, ModelAccessDenied),
        ({"error": {"message": "Oh no, the temperature", "code": 400}}, ModelRejected),
    ],
)
async def test_an_error_chunk_is_sorted_and_text_is_never_streamed_twice(adapter, server, event, kind):
    with pytest.raises(ModelError, match="Oh no") as caught:
        await play(adapter, server, chunk(content="Once"), event, chunk("stop"))
    assert (type(caught.value), len(server.requests)) == (kind, 1)


async def test_minimaxs_word_that_all_is_well_is_no_error(adapter, server):
    event = chunk("stop", content="Yes.") | {"base_resp": {"status_code": 0, "status_msg": ""}}
    assert (await play(adapter, server, event)).text == "Yes."


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("stream_options", "Unknown parameter: 'stream_options'"),
        ("stream", "Your organization must be verified to stream this model."),
    ],
)
async def test_a_refused_part_of_streaming_is_left_out(adapter, server, field, message):
    refuse(server, lambda request: field in request.body, message)
    deltas = []
    for _ in range(2):
        await ask(adapter, on_delta=deltas.append)
    assert ("".join(deltas), len(server.requests)) == ("okok", 3)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_under_the_name_that_it_came_with(adapter, server, field):
    response = await play(adapter, server, chunk(**{field: "H"}), chunk(**{field: "m."}), part("f"), chunk("stop"))
    await ask(adapter, GO, *answered(response))
    said = server.requests[1].body["messages"][2]
    assert (said.keys(), said[field], response.text) == ({"role", "content", "tool_calls", field}, "Hm.", "")


async def test_openrouters_reasoning_goes_back_in_whole_blocks(adapter, server):
    block, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    details = block | {"text": "H"}, block | {"text": "m."}, block | {"signature": "abc"}, sealed
    response = await play(
        adapter, server, *(chunk(reasoning_details=[each]) for each in details), part("f"), chunk("stop")
    )
    await ask(adapter, GO, *answered(response))
    sent = server.requests[1].body["messages"][2]["reasoning_details"]
    assert sent == [block | {"text": "Hm.", "signature": "abc"}, sealed]


@pytest.mark.parametrize("place", [{}, {"index": 0}])
async def test_geminis_signature_goes_back_though_it_came_in_a_chunk_of_its_own(adapter, server, place):
    events = part("f", "{}", id="1"), chunk(tool_calls=[{"extra_content": SIGNED, **place}]), part("g", "{}", id="2")
    await ask(adapter, GO, *answered(await play(adapter, server, *events, chunk("stop"))))
    calls = server.requests[1].body["messages"][2]["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [SIGNED, None]


@pytest.mark.parametrize(
    ("message", "is_content"),
    [
        (
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
            lambda said: said.get("reasoning_content") == "",
        ),
        (
            "Function call is missing a thought_signature in functionCall parts.",
            lambda said: "skip_thought_signature_validator" in str(said["tool_calls"][0].get("extra_content")),
        ),
        (
            "Tool call id was toolu_01 but must be a-z, A-Z, 0-9, with a length of 9.",
            lambda said: len(said["tool_calls"][0]["id"]) == 9,
        ),
    ],
    ids=["DeepSeek", "Gemini", "Mistral"],
)
async def test_a_foreign_history_is_given_what_the_server_demands(adapter, server, message, is_content):
    refuse(server, lambda request: not is_content(request.body["messages"][2]), message)
    for _ in range(2):
        assert (await ask(adapter, *FOREIGN)).text == "ok"
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        ({}, "'messages.2': property 'reasoning_content' is unsupported"),
        ({"api": "responses"}, "The encrypted content for item rs_1 could not be verified."),
    ],
    indirect=["adapter"],
)
async def test_reasoning_that_is_refused_is_left_out_of_that_request_alone(adapter, server, message):
    server.queue(Reply(calls=[Call("rate")], reasoning="A thought."), Reply(message, status=400))
    history = GO, *answered(await ask(adapter))
    for _ in range(2):
        await ask(adapter, *history)
    assert ["A thought." in str(request.body) for request in server.requests[1:]] == [True, False, True]


async def test_a_server_that_wants_a_reply_before_each_users_message_gets_one(adapter, server):
    server.queue(Reply("Unexpected role 'user' after role 'tool'", status=400))
    await ask(adapter, *FOREIGN, GO, GO)
    roles = [said.role for said in server.requests[1].messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant", "user"]


async def test_openai_itself_is_asked_over_responses_when_there_are_tools(adapter, server):
    adapter.host = "api.openai.com"
    with_tools, _ = await ask(adapter), await ask(adapter, tools=[])
    assert [request.protocol for request in server.requests] == ["responses", "openai"]
    body = server.requests[0].body
    assert (body["store"], body["tools"][0]["strict"], body["max_output_tokens"]) == (False, False, 8192)
    assert with_tools.sent["api"] == "responses"


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Function tools are not supported in /v1/chat/completions. Use /v1/responses or set reasoning_effort."),
        (404, "This model is only supported in v1/responses and not in v1/chat/completions."),
    ],
)
async def test_a_server_that_asks_for_responses_gets_it(adapter, server, status, message):
    refuse(server, lambda request: request.protocol == "openai", message, status)
    for _ in range(2):
        await ask(adapter)
    assert [request.protocol for request in server.requests] == ["openai", "responses", "responses"]


@pytest.mark.parametrize("adapter", [{"api": "chat"}], indirect=True)
async def test_the_setting_overrides_the_choice(adapter, server):
    adapter.host = "api.openai.com"
    server.queue(Reply("To use function tools, use /v1/responses.", status=400))
    with pytest.raises(ModelRejected):
        await ask(adapter)
    assert [request.protocol for request in server.requests] == ["openai"]


@pytest.mark.parametrize(
    "adapter",
    [{"api": "responses", "extra_body": {"reasoning_effort": "low", "verbosity": "low", "max_tokens": 9000}}],
    indirect=True,
)
async def test_extras_get_the_names_that_responses_has_for_them(adapter, server):
    await ask(adapter, tools=[], response_format=RATE.parameters)
    body = server.requests[0].body
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "low"}, 9000)
    assert body["text"].keys() == {"format", "verbosity"}
    assert not body.keys() & {"reasoning_effort", "verbosity", "max_tokens"}


@over_responses
async def test_responses_steps_down_too(adapter, server):
    server.queue(Reply("Unsupported parameter: 'temperature'", 400), Reply("text.format json_schema: unsupported", 400))
    sent = (await ask(adapter, tools=[], response_format=RATE.parameters)).sent
    assert ("temperature" in sent, sent["response_format"]) == (False, "json_object")


@over_responses
async def test_items_go_back_in_order_as_their_last_events_gave_them(adapter, server):
    words = [{"type": "output_text", "text": "Rating."}]
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "whole"},
        {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": words},
        {"type": "reasoning", "id": "rs_2", "summary": [], "encrypted_content": "also whole"},
        {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "rate", "arguments": '{"score": 1}'},
    ]
    response = await play(
        adapter,
        server,
        {"type": "response.output_item.added", "output_index": 0, "item": items[0] | {"encrypted_content": "wh"}},
        *({"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)),
        {"type": "response.completed", "response": {"status": "completed", "output": []}},
    )
    await ask(adapter, GO, *answered(response))
    assert server.requests[1].body["input"][2:-1] == items


@over_responses
@pytest.mark.parametrize("as_event", [True, False], ids=["error", "response.failed"])
@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("server_error", ModelUnavailable),
        ("rate_limit_exceeded", ModelThrottled),
        ("insufficient_quota", ModelAccessDenied),
        ("context_length_exceeded", ContextTooLong),
        ("invalid_prompt", ModelRejected),
        ("image_too_large", ModelRejected),
    ],
)
async def test_a_failure_in_a_responses_stream_is_raised(adapter, server, as_event, code, kind):
    error = {"code": code, "message": "Oh no"}
    event = {"type": "error", **error} if as_event else {"type": "response.failed", "response": {"error": error}}
    with pytest.raises(ModelError, match="Oh no") as caught:
        await play(adapter, server, event)
    assert type(caught.value) is kind


@over_responses
async def test_a_response_at_the_limit_is_cut_off_though_it_is_called_completed(adapter, server):
    server.queue(Reply(calls=[Call("rate", "")], usage=(10, 8192)))
    assert (await ask(adapter)).finish_reason == "length"
