"""Tools, thinking and streams over the Messages API."""

import pytest
from reach_anthropic import AnthropicAdapter

from reach_core import Message, ModelError, ModelRejected, ModelThrottled, ModelUnavailable, ToolCall
from tests.support.chatting import GO, answered, ask
from tests.support.model_server import Call, ModelServer, Reply

START = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
STALE = "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def adapter(server):
    adapter = AnthropicAdapter(AnthropicAdapter.Settings(**server.settings("anthropic")))
    yield adapter
    await adapter.close()


@pytest.fixture
async def history(adapter, server):
    server.queue(Reply(calls=[Call("rate")], reasoning="A thought."))
    history = GO, *answered(await ask(adapter))
    server.requests.clear()
    return history


async def play(adapter, server, *events):
    server.queue(Reply(events=events))
    return await ask(adapter, on_delta=lambda piece: None)


async def test_blocks_go_back_unedited_and_in_order_and_results_in_one_message(adapter, server):
    content = [
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "text", "text": "Rating."},
        {"type": "tool_use", "id": "a", "name": "rate", "input": {"score": 1}},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "tool_use", "id": "b", "name": "rate", "input": {}},
    ]
    server.queue(Reply(body={"content": content, "stop_reason": "tool_use"}))
    await ask(adapter, GO, *answered(await ask(adapter)))
    _, said, results = server.requests[1].body["messages"]
    assert said == {"role": "assistant", "content": content}
    assert [block["tool_use_id"] for block in results["content"]] == ["a", "b"]


async def test_nothing_empty_and_no_foreign_id_is_sent(adapter, server):
    call = ToolCall(id="functions.rate:0", name="rate", arguments="{}")
    result = Message(role="tool", tool_call_id=call.id, is_error=True)
    await ask(
        adapter, GO, Message(role="assistant"), GO, Message(role="assistant", text="\n", tool_calls=[call]), result
    )
    _, _, said, results = server.requests[0].body["messages"]
    (use,), (block,) = said["content"], results["content"]
    assert use["id"].isalnum()
    assert block == {"type": "tool_result", "tool_use_id": use["id"], "is_error": True, "content": "The tool failed."}


async def test_thinking_that_a_changed_prompt_made_stale_is_left_for_the_server_to_drop(adapter, server, history):
    server.queue(Reply(STALE, status=400))
    await ask(adapter, *history, system_prompt="Edited.")
    await ask(adapter, *history, system_prompt="Edited.")
    await ask(adapter)
    first, *later, fresh = server.requests
    assert len(later) == 2
    for request in later:
        assert request.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
        assert request.headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01"
        assert request.body["messages"] == first.body["messages"]
    assert not {"thinking", "anthropic-beta"} & {*fresh.body, *fresh.headers}


@pytest.mark.parametrize(
    "errors", [["Invalid `signature` in `thinking` block"], [STALE, "thinking.block_binding: Extra inputs"]]
)
async def test_thinking_that_the_server_will_neither_take_nor_drop_is_left_out(adapter, server, history, errors):
    server.queue(*(Reply(error, status=400) for error in errors))
    await ask(adapter, *history)
    assert ["thinking" in str(request.body) for request in server.requests] == [True] * len(errors) + [False]


async def test_counts_are_not_summed_and_a_call_may_start_without_input(adapter, server):
    response = await play(
        adapter,
        server,
        START,
        {"type": "ping"},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": "a", "name": "rate"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": ""}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 3}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}},
    )
    assert list(response.tool_calls) == [ToolCall(id="a", name="rate", arguments="{}")]
    assert (response.usage.input_tokens, response.usage.output_tokens) == (9, 5)


@pytest.mark.parametrize(
    ("label", "kind"),
    [
        ("overloaded_error", ModelUnavailable),
        ("api_error", ModelUnavailable),
        ("rate_limit_error", ModelThrottled),
        ("invalid_request_error", ModelRejected),
    ],
)
async def test_an_error_event_is_sorted_by_its_type(adapter, server, label, kind):
    with pytest.raises(ModelError, match="Oh no") as caught:
        await play(adapter, server, START, {"type": "error", "error": {"type": label, "message": "Oh no"}})
    assert type(caught.value) is kind
