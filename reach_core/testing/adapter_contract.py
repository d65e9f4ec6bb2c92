"""The tests that every model adapter has to pass."""

import asyncio
import base64
import json
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import pytest

from reach_core.errors import ModelAccessDenied, ModelError, ModelRejected, ModelThrottled, ModelUnavailable
from reach_core.models.adapter import ChatRequest, FinishReason, ModelAdapter, Tool
from reach_core.models.messages import File, Message, ToolCall
from reach_core.protocol.usage import Usage

SCHEMA = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}
TOOL = Tool(name="rate", description="Give a rating.", parameters=SCHEMA)
GO = Message(role="user", text="Go.")


class Provider(Protocol):
    """A local server that speaks the adapter's protocol. Each method sets how it treats all later requests.

    It streams a reply if the request asks for that.
    """

    def answer(self, text: str, finish: FinishReason, usage: tuple[int, int, int] | None) -> None:
        """Reply with `text`. `usage` is input tokens, output tokens, and how many of the input tokens were cached."""

    def call(self, calls: Sequence[tuple[str, dict[str, Any]]], finish: FinishReason) -> None:
        """Reply with tool calls, each a name and its arguments. Needed only if the adapter has `chat`."""

    def fail(self, status: int, message: str, headers: Mapping[str, str]) -> None:
        """Reply with an error."""

    def garble(self, body: bytes) -> None:
        """Reply 200 with exactly this body."""

    def stall(self) -> None:
        """Never reply."""

    def received(self) -> list[Any]:
        """The JSON body of each request so far."""


@pytest.mark.asyncio
class AdapterContract:
    """Subclass this as `TestYours`, with two fixtures: `provider`, and an `adapter` that sends it `self.KEY`.

    The tests of tools and history are skipped for an adapter that refuses those with `ModelRejected`.
    """

    KEY = "sk-contract-0123456789abcdef"

    async def test_prompts_go_out_and_the_answer_comes_back(self, adapter: ModelAdapter, provider: Provider) -> None:
        provider.answer(" 你好\n", "stop", (100, 7, 60))
        response = await adapter.complete("Be brief.", "Greet me.")
        assert (response.text, response.finish_reason) == (" 你好\n", "stop")
        assert response.model
        assert response.usage == Usage(input_tokens=100, output_tokens=7, cached_tokens=60)
        (request,) = map(json.dumps, provider.received())
        for prompt in "Be brief.", "Greet me.":
            assert prompt in request
            assert prompt not in json.dumps(response.sent)

    async def test_structured_text_is_left_for_the_engine(self, adapter: ModelAdapter, provider: Provider) -> None:
        provider.answer('{"score": 1,}', "stop", None)
        schema = json.loads(json.dumps(SCHEMA))
        assert (await adapter.complete("Reply in JSON.", "Go.", schema)).text == '{"score": 1,}'
        assert schema == SCHEMA

    async def test_unreported_usage_is_unknown(self, adapter: ModelAdapter, provider: Provider) -> None:
        provider.answer("ok", "stop", None)
        assert (await adapter.complete("", "Go.")).usage == Usage.unknown()

    @pytest.mark.parametrize("finish", ["length", "refusal", "other"])
    async def test_an_unfinished_reply_says_so_and_is_counted(
        self, adapter: ModelAdapter, provider: Provider, finish: FinishReason
    ) -> None:
        provider.answer("Once upon", finish, (10, 5, 0))
        response = await adapter.complete("", "Go.")
        assert (response.finish_reason, response.usage.tokens) == (finish, 15)

    @pytest.mark.parametrize(
        ("status", "expected"),
        [
            *((status, ModelRejected) for status in (400, 413, 422)),
            *((status, ModelAccessDenied) for status in (401, 402, 403, 404)),
            *((status, ModelUnavailable) for status in (408, 409, 500, 503, 529)),
            (429, ModelThrottled),
        ],
    )
    async def test_an_error_is_classified_and_not_retried(
        self, adapter: ModelAdapter, provider: Provider, status: int, expected: type[ModelError]
    ) -> None:
        provider.fail(status, "the provider's words", {})
        with pytest.raises(ModelError, match="the provider's words") as caught:
            await adapter.complete("", "Go.")
        assert type(caught.value) is expected
        assert len(provider.received()) == 1

    @pytest.mark.parametrize("status", [429, 503])
    async def test_retry_after_is_passed_on(self, adapter: ModelAdapter, provider: Provider, status: int) -> None:
        provider.fail(status, "later", {"Retry-After": "7"})
        with pytest.raises(ModelUnavailable) as caught:
            await adapter.complete("", "Go.")
        assert caught.value.retry_after == 7

    @pytest.mark.parametrize("body", [b"", b"\n\n", b"<html>Sign in</html>", b"{}", b"[]", b"null", b'{"a', b"\xff"])
    async def test_a_garbled_reply_is_worth_another_try(
        self, adapter: ModelAdapter, provider: Provider, body: bytes
    ) -> None:
        provider.garble(body)
        with pytest.raises(ModelUnavailable):
            await adapter.complete("", "Go.")

    @pytest.mark.parametrize("status", [400, 401, 429, 500])
    async def test_an_echoed_key_stays_out_of_errors(
        self, adapter: ModelAdapter, provider: Provider, status: int
    ) -> None:
        provider.fail(status, f"what is {self.KEY}?", {})
        with pytest.raises(ModelError) as caught:
            await adapter.complete("", "Go.")
        assert self.KEY not in "".join(traceback.format_exception(caught.value))

    async def test_an_echoed_key_stays_out_of_the_response(self, adapter: ModelAdapter, provider: Provider) -> None:
        provider.answer(f"You sent {self.KEY}.", "stop", None)
        assert self.KEY not in repr(await adapter.complete("", "Go."))

    async def test_a_request_can_be_cancelled(self, adapter: ModelAdapter, provider: Provider) -> None:
        provider.stall()
        request = asyncio.create_task(adapter.complete("", "Go."))
        while not provider.received() and not request.done():
            await asyncio.sleep(0.01)
        request.cancel()
        with pytest.raises(asyncio.CancelledError):
            await request
        provider.answer("ok", "stop", None)
        assert (await adapter.complete("", "Go.")).text == "ok"

    async def test_deltas_add_up_to_the_answer(self, adapter: ModelAdapter, provider: Provider) -> None:
        provider.answer(f"One, two: 你好 {self.KEY} s", "stop", (100, 7, 60))
        deltas: list[str] = []
        response = await adapter.chat(ChatRequest(system_prompt="", messages=[GO], on_delta=deltas.append))
        assert "".join(deltas) == response.text
        assert response.text.startswith("One, two: 你好")
        assert self.KEY not in response.text
        assert (response.finish_reason, response.usage.tokens) == ("stop", 107)

    @pytest.mark.parametrize("body", [b"", b"data: {\n\n", b"data: {}\n\n", b"<html>Sign in</html>"])
    async def test_a_garbled_stream_is_worth_another_try(
        self, adapter: ModelAdapter, provider: Provider, body: bytes
    ) -> None:
        provider.garble(body)
        with pytest.raises(ModelUnavailable):
            await adapter.chat(ChatRequest(system_prompt="", messages=[GO], on_delta=lambda piece: None))

    async def test_a_file_is_sent_or_refused_but_never_dropped(self, adapter: ModelAdapter, provider: Provider) -> None:
        provider.answer("ok", "stop", None)
        file = File(content=b"the bytes of a picture", name="a.png", type="image/png")
        try:
            await adapter.chat(ChatRequest(system_prompt="", messages=[Message(role="user", files=(file,))]))
        except ModelRejected:
            assert not provider.received()
        else:
            assert base64.b64encode(file.content).decode() in json.dumps(provider.received())

    @pytest.mark.parametrize("streamed", [False, True])
    async def test_tools_are_called_and_their_results_go_back(
        self, adapter: ModelAdapter, provider: Provider, streamed: bool
    ) -> None:
        await _skip_without_chat(adapter, provider)
        on_delta = (lambda piece: None) if streamed else None
        provider.call([("rate", {"score": 123}), ("rate", {})], "stop")
        reply = await adapter.chat(ChatRequest(system_prompt="", messages=[GO], tools=[TOOL], on_delta=on_delta))
        first, second = calls = tuple(reply.tool_calls)
        assert reply.finish_reason == "stop"
        assert [(call.name, json.loads(call.arguments)) for call in calls] == [("rate", {"score": 123}), ("rate", {})]
        assert len({first.id, second.id, ""}) == 3
        assert TOOL.description in json.dumps(provider.received()[-1])

        provider.answer("Done.", "stop", None)
        history = [
            GO,
            Message(role="assistant", text=reply.text, tool_calls=calls, native=reply.native),
            Message(role="tool", tool_call_id=first.id, text="Rated."),
            Message(role="tool", tool_call_id=second.id, text="No score.", is_error=True),
        ]
        reply = await adapter.chat(ChatRequest(system_prompt="", messages=history, tools=[TOOL], on_delta=on_delta))
        assert (reply.text, list(reply.tool_calls)) == ("Done.", [])
        for part in "Go.", "123", "Rated.", "No score.":
            assert part in json.dumps(provider.received()[-1])

    @pytest.mark.parametrize("streamed", [False, True])
    async def test_calls_in_a_reply_that_is_cut_off_do_not_pass_for_whole(
        self, adapter: ModelAdapter, provider: Provider, streamed: bool
    ) -> None:
        await _skip_without_chat(adapter, provider)
        provider.call([("rate", {"score": 1})], "length")
        on_delta = (lambda piece: None) if streamed else None
        reply = await adapter.chat(ChatRequest(system_prompt="", messages=[GO], tools=[TOOL], on_delta=on_delta))
        assert reply.finish_reason == "length"

    async def test_a_history_from_another_protocol_with_malformed_arguments_is_sent(
        self, adapter: ModelAdapter, provider: Provider
    ) -> None:
        await _skip_without_chat(adapter, provider)
        call = ToolCall(id="functions.rate:0", name="rate", arguments='{"score": 12')
        history = [
            GO,
            Message(role="assistant", text="Rating.", tool_calls=(call,), native={"another": "its signature"}),
            Message(role="tool", tool_call_id=call.id, text="That is not JSON.", is_error=True),
            Message(role="user", text="Never mind."),
        ]
        assert (await adapter.chat(ChatRequest(system_prompt="", messages=history))).text == "ok"
        request = json.dumps(provider.received()[-1])
        for part in "Rating.", "That is not JSON.", "Never mind.":
            assert part in request
        assert "its signature" not in request


async def _skip_without_chat(adapter: ModelAdapter, provider: Provider) -> None:
    provider.answer("ok", "stop", None)
    try:
        await adapter.chat(ChatRequest(system_prompt="", messages=[GO], tools=[TOOL]))
    except ModelRejected:
        if provider.received():
            raise
        pytest.skip("the adapter serves only lone prompts")
