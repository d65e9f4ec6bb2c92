"""One request to a model: what it may use, sending it, and seeing that it is counted however it ends."""

import asyncio
import json
from collections.abc import Callable
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from reach_core import ModelAdapter, ModelAttempt, ModelError, ModelResponse, ModelThrottled, ModelUnavailable, Usage
from reach_core.extend import Effect

_BYTES_PER_TOKEN = 3
_ADDED_BY_SERVER = 1000
"""Room, in tokens, for a chat template and for instructions of the provider's own."""


class Request:
    """After `send`, either `response` or `error` is set, and the caller must `save`."""

    def __init__(
        self,
        effect: Effect[str],
        adapter: ModelAdapter,
        price: Callable[[str, Usage], Usage],
        system: str,
        user: str,
        schema: dict[str, Any] | None,
    ) -> None:
        self.response: ModelResponse | None = None
        self.error: ModelError | None = None
        self.attempt = ModelAttempt(
            model=effect.options.model,
            adapter=adapter.name,
            provider_model=adapter.settings.model,
            server=urlsplit(adapter.base_url or adapter.settings.base_url or "").hostname or "",
            started_at=0,
            outcome="error",
            usage=Usage.unknown(),
            system_prompt=system,
            user_prompt=user,
        )
        self._effect = effect
        self._adapter = adapter
        self._price = price
        self._schema = schema
        self._prompt_bytes = len(system.encode()) + len(user.encode())
        self._charge_if_cut_off = self._estimate(output_tokens=0)

    @property
    def most(self) -> Usage:
        """The most that it can use. No token is shorter than a byte."""
        asked = self._prompt_bytes + len(json.dumps(self._schema)) + _ADDED_BY_SERVER
        usage = Usage(input_tokens=asked, output_tokens=self._adapter.output_limit)
        return self._price(self.attempt.model, usage)

    async def send(self, now: Callable[[], float]) -> None:
        effect, attempt = self._effect, self.attempt
        attempt.started_at, started = now(), monotonic()
        try:
            await effect.begin_request(self._charge_if_cut_off)
            await self._ask()
        except BaseException as error:  # the agent gave up on it or the adapter broke, but the provider may charge
            kind = "cancelled" if isinstance(error, asyncio.CancelledError) else type(error).__name__
            attempt.duration, attempt.error, attempt.error_type = monotonic() - started, kind, kind
            effect.count_model_time(attempt.duration)
            effect.end_request(self._charge_if_cut_off)
            effect.save_later(attempt, charge=self._charge_if_cut_off)
            raise
        attempt.duration = monotonic() - started
        effect.count_model_time(attempt.duration, excused=isinstance(self.error, ModelUnavailable))

    async def save(self, *, clear_alarm: str | None) -> None:
        """Store the attempt with the effect, and charge the task."""
        self._effect.end_request(self._charge_if_cut_off)
        await self._effect.save(request=self.attempt, charge=self._charge(), clear_alarm=clear_alarm)

    async def _ask(self) -> None:
        attempt, options = self.attempt, self._effect.options
        try:
            async with asyncio.timeout(options.model_timeout):
                response = await self._adapter.complete(
                    attempt.system_prompt, attempt.user_prompt, self._schema, options.temperature
                )
        except TimeoutError:
            self._fail(ModelUnavailable(f"no answer within model_timeout = {options.model_timeout:g}"), "timeout")
        except ModelError as error:
            self._fail(error, error.error_type or type(error).__name__)
        else:
            self.response = response
            attempt.text = response.text.encode(errors="replace").decode()
            attempt.finish_reason, attempt.sent = response.finish_reason, response.sent
            attempt.provider_model = response.model or attempt.provider_model
            attempt.usage = self._price(attempt.model, response.usage)

    def _fail(self, error: ModelError, error_type: str) -> None:
        self.error, self.attempt.error, self.attempt.error_type = error, str(error), error_type
        if isinstance(error, ModelThrottled) or not isinstance(error, ModelUnavailable):
            self.attempt.usage = Usage()  # the provider refused it, and so has charged nothing

    def _charge(self) -> Usage:
        """What was measured, and an estimate of the rest: the caps must hold even if the provider reports nothing."""
        attempt = self.attempt
        if attempt.error_type == "timeout":
            return self._charge_if_cut_off
        if attempt.text is None or not attempt.usage.unmeasured:
            return attempt.usage
        if attempt.finish_reason == "length":  # the tokens may have gone on reasoning, which the text does not show
            written = self._adapter.output_limit
        else:
            written = len(attempt.text.encode()) // _BYTES_PER_TOKEN
        return attempt.usage + self._estimate(output_tokens=written)

    def _estimate(self, *, output_tokens: int) -> Usage:
        asked = self._prompt_bytes // _BYTES_PER_TOKEN
        return self._price(self.attempt.model, Usage(input_tokens=asked, output_tokens=output_tokens))
