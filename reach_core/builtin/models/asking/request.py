"""One request to a model: what it may use, sending it, and seeing that it is counted however it ends."""

import asyncio
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from reach_core import (
    ChatRequest,
    Message,
    ModelAdapter,
    ModelAttempt,
    ModelError,
    ModelResponse,
    ModelUnavailable,
    Usage,
)
from reach_core.builtin.models.asking.deadline import Deadline
from reach_core.builtin.models.asking.text_stream import TextStream
from reach_core.builtin.models.limits.charges import Charges, is_free, tokens_in
from reach_core.extend import Effect


@dataclass(frozen=True, slots=True)
class Size:
    """How much a request holds. A conversation adds to it message by message, so nothing is measured twice."""

    text_bytes: int = 0
    file_bytes: int = 0

    def plus_text(self, *texts: str) -> "Size":
        return Size(self.text_bytes + sum(len(text.encode()) for text in texts), self.file_bytes)

    def plus(self, messages: Iterable[Message]) -> "Size":
        texts, file_bytes = [], self.file_bytes
        for message in messages:
            texts += [message.text, *(call.name + call.arguments for call in message.tool_calls)]
            texts += [json.dumps(message.native)] if message.native else []
            file_bytes += sum(len(file.content) for file in message.files)
        return Size(self.text_bytes, file_bytes).plus_text(*texts)


class Request:
    """After `send`, either `response` or `error` is set, and the caller must `save`."""

    def __init__(
        self,
        effect: Effect[Any],
        adapter: ModelAdapter,
        price: Callable[[str, Usage], Usage],
        chat: ChatRequest,
        size: Size,
        stream: TextStream | None,
    ) -> None:
        self.response: ModelResponse | None = None
        self.error: ModelError | None = None
        self.attempt = ModelAttempt(
            model=effect.options.model,
            adapter=adapter.name,
            provider_model=adapter.settings.model,
            server=urlsplit(url_of(adapter)).hostname or "",
            started_at=0,
            outcome="error",
            usage=Usage.unknown(),
            system_prompt=chat.system_prompt,
            user_prompt=chat.messages[-1].text if chat.messages[-1].role == "user" else "",
        )
        self._effect = effect
        self._adapter = adapter
        self._price = price
        self._chat = chat
        self._stream = stream
        self.charges = Charges(
            prompt_bytes=size.text_bytes,
            other_bytes=size.file_bytes + len(json.dumps(chat.response_format)),
            output_limit=adapter.output_limit,
            price=partial(price, self.attempt.model),
        )
        self._charge_if_cut_off = self.charges.if_cut_off
        self._streamed_tokens = 0

    async def send(self, now: Callable[[], float]) -> None:
        effect, attempt = self._effect, self.attempt
        attempt.started_at, deadline = now(), Deadline(effect, self._adapter.output_limit)
        try:
            await effect.begin_request(self._charge_if_cut_off)
            await self._ask(deadline)
        except BaseException as error:  # the agent gave up on it or the adapter broke, but the provider may charge
            kind = "cancelled" if isinstance(error, asyncio.CancelledError) else type(error).__name__
            attempt.duration, attempt.error, attempt.error_type = deadline.end(excused=False), kind, kind
            effect.end_request(self._charge_if_cut_off)
            effect.save_later(attempt, charge=self.charges.estimate(output_tokens=self._streamed_tokens))
            raise
        finally:
            if self._stream:
                self._stream.end_request()
        attempt.duration = deadline.end(excused=isinstance(self.error, ModelUnavailable))

    async def save(self, *, clear_alarm: str | None) -> None:
        """Store the attempt with the effect, and charge the task."""
        if self._stream:
            self._stream.finish()
        self._effect.end_request(self._charge_if_cut_off)
        await self._effect.save(request=self.attempt, charge=self._charge(), clear_alarm=clear_alarm)

    async def _ask(self, deadline: Deadline) -> None:
        attempt, chat = self.attempt, self._chat
        if stream := self._stream:
            chat = replace(chat, on_delta=partial(self._pass_on, deadline, stream))
        try:
            async with deadline.running():
                response = await self._adapter.chat(chat)
        except TimeoutError:
            self._fail(ModelUnavailable(deadline.why_expired()), "timeout")
        except ModelError as error:
            self._fail(error, error.error_type or type(error).__name__)
        else:
            self.response = response
            attempt.text = response.text.encode(errors="replace").decode()
            attempt.finish_reason, attempt.sent = response.finish_reason, response.sent
            attempt.provider_model = response.model or attempt.provider_model
            attempt.usage = self._price(attempt.model, response.usage)

    def _pass_on(self, deadline: Deadline, stream: TextStream, piece: str) -> None:
        self._streamed_tokens += max(1, tokens_in(piece))  # an event without text holds reasoning or arguments
        deadline.put_off()
        stream.add(piece)

    def _fail(self, error: ModelError, error_type: str) -> None:
        self.error, self.attempt.error, self.attempt.error_type = error, str(error), error_type
        if is_free(error):
            self.attempt.usage = Usage()

    def _charge(self) -> Usage:
        if self.error and self._streamed_tokens:  # a provider charges for what it has written, however the stream ends
            return self.charges.estimate(output_tokens=self._streamed_tokens)
        if not self.response or not self.response.tool_calls:
            return self.charges.of(self.attempt)
        written = "".join([self.attempt.text or "", *(call.arguments for call in self.response.tool_calls)])
        return self.charges.of(structs.replace(self.attempt, text=written))


def url_of(adapter: ModelAdapter) -> str:
    """Where its requests go, or "" if that is not known."""
    return adapter.base_url or adapter.settings.base_url or ""
