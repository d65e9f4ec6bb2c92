"""Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Set
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from reach_core import HTTPAdapter, ModelResponse, ProviderError, Usage

if TYPE_CHECKING:
    from ssl import SSLContext

    from anthropic import AsyncAnthropic
    from httpx2 import Response

_STOP_REASONS: dict[str | None, Literal["stop", "length", "refusal"]] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


class AnthropicAdapter(HTTPAdapter):
    """Sends no temperature, since the API takes none."""

    name = "anthropic"
    default_url = "https://api.anthropic.com"
    variable_prefix = "ANTHROPIC"

    @cached_property
    def _tls(self) -> SSLContext:
        from httpx2 import create_ssl_context

        return create_ssl_context()

    def connect(self, key: str) -> AsyncAnthropic:
        from anthropic import AsyncAnthropic
        from httpx2 import AsyncClient, AsyncHTTPTransport

        transport = AsyncHTTPTransport(verify=self._tls, proxy=self.proxy)
        return AsyncAnthropic(
            api_key=key,
            base_url=self.base_url.rstrip("/").removesuffix("/v1"),
            max_retries=0,
            timeout=None,
            open_telemetry=False,  # observers report each request, and its tokens would be counted twice
            http_client=AsyncClient(
                transport=transport, follow_redirects=False, event_hooks={"request": [self.guard_headers]}
            ),
        )

    async def post(self, client: AsyncAnthropic, body: dict[str, Any]) -> Response:
        from anthropic import APIConnectionError, APIStatusError
        from httpx2 import Response

        try:
            return await client.post("/v1/messages", body=body, cast_to=Response)
        except APIStatusError as error:
            return error.response
        except APIConnectionError as error:
            raise ConnectionError(repr(error.__cause__ or error)) from error

    def write(
        self, system: str, user: str, schema: dict[str, Any] | None, temperature: float, refused: Set[str]
    ) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self.settings.model,
            "max_tokens": self.settings.max_output_tokens,
            "messages": [{"role": "user", "content": user}],
        }
        if system:
            body["system"] = system
        if schema and (native := _json_schema(schema)) and refused.isdisjoint({"json_schema", str(native)}):
            body["output_config"] = {"format": native}
        return body

    def blame(self, failure: ProviderError, body: dict[str, Any]) -> str | None:
        native, text = body.get("output_config", {}).get("format"), failure.text.lower()
        if native and re.search(r"\bschemas?\b|grammar", text):
            return str(native)  # this schema only
        return "json_schema" if native and re.search("output.(config|format)|json_schema|structured", text) else None

    def read(self, reply: Any, body: dict[str, Any]) -> ModelResponse:
        sent = {name: body[name] for name in ("model", "max_tokens", "temperature") if name in body}
        return ModelResponse(
            text="".join(block["text"] for block in reply["content"] if block["type"] == "text"),
            finish_reason=_STOP_REASONS.get(reply.get("stop_reason"), "other"),
            model=reply.get("model") or body["model"],
            usage=_usage(reply.get("usage") or {}),
            sent=sent | ({"response_format": "json_schema"} if "format" in body.get("output_config", ()) else {}),
            provider_finish_reason=str(reply.get("stop_reason") or ""),
        )


def _json_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The native format, unless the API's subset of JSON Schema would leave the model no way to give the answer."""
    from anthropic import transform_schema

    try:
        return None if _is_open(schema) else {"type": "json_schema", "schema": transform_schema(schema)}
    except ValueError:  # a value of any type
        return None


def _is_open(node: object) -> bool:
    """Whether a schema holds a tuple or a free-form dict. The API closes every object, so the dict could only be {}."""
    if not isinstance(node, dict):
        return isinstance(node, list) and any(map(_is_open, node))
    free = node.get("type") == "object" and ("properties" not in node or node.get("additionalProperties"))
    return bool(free) or "prefixItems" in node or any(map(_is_open, node.values()))


def _usage(usage: dict[str, Any]) -> Usage:
    fresh, written, cached = usage.get("input_tokens"), usage.get("output_tokens"), usage.get("cache_read_input_tokens")
    if not (isinstance(fresh, int) and isinstance(written, int) and written >= 0):
        return Usage.unknown()
    read = fresh + (cached or 0) + (usage.get("cache_creation_input_tokens") or 0)
    return Usage(input_tokens=read, output_tokens=written, cached_tokens=cached) if read > 0 else Usage.unknown()
