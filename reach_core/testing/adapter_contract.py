"""The tests that every model adapter has to pass."""

import asyncio
import json
import traceback
from collections.abc import Mapping
from typing import Any, Protocol

import pytest

from reach_core.errors import ModelAccessDenied, ModelError, ModelRejected, ModelThrottled, ModelUnavailable
from reach_core.models.adapter import FinishReason, ModelAdapter
from reach_core.protocol.usage import Usage

SCHEMA = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


class Provider(Protocol):
    """A local server that speaks the adapter's protocol. Each method sets how it treats all later requests."""

    def answer(self, text: str, finish: FinishReason, usage: tuple[int, int, int] | None) -> None:
        """Reply with `text`. `usage` is input tokens, output tokens, and how many of the input tokens were cached."""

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
    """Subclass this as `TestYours`, with two fixtures: `provider`, and an `adapter` that sends it `self.KEY`."""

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
