"""Sends a Pydantic AI model's requests through the core's `Meter`, which traces them and keeps the caps and limits."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from copy import copy
from typing import Any, Literal

from pydantic_ai import RunContext, messages, models
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings, merge_model_settings
from pydantic_core import from_json

from reach_core import Context, Meter, ModelResponse, Usage, error_from_reply
from reach_pydantic_ai.messages import as_json, conversation, latest_prompt, reply_text, system_prompt, text_size

_SHORTEST_SECRET = 12  # a placeholder such as "ollama" is also a word
_FINISH_REASONS: dict[str | None, Literal["length", "refusal", "other"]] = {
    "length": "length",
    "content_filter": "refusal",
    "error": "other",
}


class MeteredModel(WrapperModel):
    def __init__(self, wrapped: models.Model, ctx: Context) -> None:
        super().__init__(wrapped)
        self._ctx = ctx

    async def request(
        self,
        messages: list[messages.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: models.ModelRequestParameters,
    ) -> messages.ModelResponse:
        asked = messages, model_settings, model_request_parameters
        if isinstance(self.wrapped, FallbackModel):
            return await self._with_each_metered(self.wrapped).request(*asked)
        async with self._meter(*asked) as meter:
            response = await self.wrapped.request(*asked)
            _end(meter, response)
            return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[messages.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: models.ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[models.StreamedResponse]:
        asked = messages, model_settings, model_request_parameters
        if isinstance(self.wrapped, FallbackModel):
            async with self._with_each_metered(self.wrapped).request_stream(*asked, run_context) as stream:
                yield stream
            return
        async with self._meter(*asked) as meter:
            async with self.wrapped.request_stream(*asked, run_context) as stream:
                yield stream
            _end(meter, stream.get())

    def _with_each_metered(self, fallback: FallbackModel) -> FallbackModel:
        """Each of its models has a host, prices and limits of its own."""
        metered = copy(fallback)
        metered.models = [MeteredModel(model, self._ctx) for model in fallback.models]
        return metered

    @asynccontextmanager
    async def _meter(
        self,
        history: list[messages.ModelMessage],
        settings: ModelSettings | None,
        parameters: models.ModelRequestParameters,
    ) -> AsyncGenerator[Meter]:
        system = system_prompt(history)
        schemas = as_json([parameters.function_tools, parameters.output_tools, parameters.output_object])
        meter = Meter(
            self._ctx,
            url=self.base_url or "",
            model=self.model_name,
            system_prompt=system,
            user_prompt=latest_prompt(history),
            size=len(system.encode()) + len(conversation(history)) + len(schemas),
            prompt_size=text_size(history),
            output_limit=(merge_model_settings(self.settings, settings) or {}).get("max_tokens"),
            adapter="pydantic-ai",
        )
        async with meter:
            try:
                yield meter
            except ModelAPIError as error:
                self._take_key_out_of(error)
                if isinstance(error, ModelHTTPError):
                    body = as_json({"error": error.body}).decode()
                    meter.end(error=error_from_reply(error.status_code, error.headers or {}, body, redact=str))
                raise

    def _take_key_out_of(self, error: ModelAPIError) -> None:
        """A server's error may repeat the key, and the exception is stored with its attributes and its causes."""
        message, body = error.message, as_json(error.body).decode()
        if self._without_key(message + body) != message + body:
            error.message, error.body = self._without_key(message), from_json(self._without_key(body))
            error.args = (error.message,)
            error.__cause__ = error.__context__ = None

    def _without_key(self, text: str) -> str:
        """The key is known if the provider's client has an `api_key`, as those of OpenAI and Anthropic do."""
        key = getattr(self.provider.client, "api_key", None) if self.provider else None
        return text.replace(key, "[key]") if isinstance(key, str) and len(key) >= _SHORTEST_SECRET else text


def _end(meter: Meter, response: messages.ModelResponse) -> None:
    used, usage = response.usage, Usage.unknown()
    if used.input_tokens or used.output_tokens:  # Pydantic AI gives zeros where the provider has reported nothing
        usage = Usage(
            input_tokens=used.input_tokens, output_tokens=used.output_tokens, cached_tokens=used.cache_read_tokens
        )
    meter.measure(usage)
    finish_reason = _FINISH_REASONS.get(response.finish_reason) or "stop"
    text, model = reply_text(response), response.model_name or ""
    meter.end(ModelResponse(text=text, finish_reason=finish_reason, model=model, usage=usage))
