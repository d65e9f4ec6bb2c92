"""Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Set
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from reach_anthropic.messages import native_blocks, write_messages
from reach_anthropic.stream import MessageStream
from reach_core import ChatRequest, Complaint, HTTPAdapter, ModelResponse, ToolCall, Usage, arguments_text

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
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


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
        from httpx2 import RequestError, Response

        content = msgspec.json.encode(body)  # several times faster than the SDK's encoder, on a long history
        streams: Any = bool(body.get("stream"))  # the SDK's overloads do not say that a raw response can be a stream
        try:
            return await client.post("/v1/messages", content=content, cast_to=Response, stream=streams)
        except APIStatusError as error:
            return error.response
        except (APIConnectionError, RequestError) as error:
            raise ConnectionError(repr(error.__cause__ or error)) from error

    async def guard_headers(self, request: Any) -> None:
        await super().guard_headers(request)
        if b'"block_binding"' in request.content:
            betas = [*request.headers.get_list("anthropic-beta"), _BINDING_BETA]
            request.headers["anthropic-beta"] = ",".join(betas)

    def write_chat(self, request: ChatRequest, refused: Set[str]) -> dict[str, Any]:
        with_thinking = "thinking once" not in refused
        body: dict[str, Any] = {
            "model": self.settings.model,
            "max_tokens": self.settings.max_output_tokens,
            "messages": request.converted(write_messages, with_thinking),
        }
        if request.system_prompt:
            body["system"] = request.system_prompt
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        # Other servers hold the whole reply to the schema, and the model can then call no tool.
        schema = None if request.tools and not self.host.endswith(".anthropic.com") else request.response_format
        if schema and (native := _json_schema(schema)) and refused.isdisjoint({"json_schema", str(native)}):
            body["output_config"] = {"format": native}
        if with_thinking and "stale thinking" in refused and _has_thinking(body):
            body["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        if request.on_delta:
            body["stream"] = True
        return body

    def assembler(self, body: dict[str, Any]) -> MessageStream:
        return MessageStream()

    def blame(self, complaint: Complaint, body: dict[str, Any]) -> str | None:
        native, text = body.get("output_config", {}).get("format"), complaint.text.lower()
        if re.search("thinking|signature|anthropic-beta", text) and _has_thinking(body):
            # Thinking is tied to all that came before it, which a deploy or a trimmed history changes.
            is_stale = re.search("block_binding|prefix|conversation", text)
            has_asked = "block_binding" in body.get("thinking", ())
            return "stale thinking" if is_stale and not has_asked else "thinking once"
        if native and re.search(r"\bschemas?\b|grammar", text):
            return str(native)  # this schema only
        return "json_schema" if native and re.search("output.(config|format)|json_schema|structured", text) else None

    def read(self, reply: Any, body: dict[str, Any]) -> ModelResponse:
        content, reason = reply["content"], reply.get("stop_reason")
        calls = [_read_call(block) for block in content if block["type"] == "tool_use"]
        sent = {name: body[name] for name in ("model", "max_tokens", "temperature", "stream") if name in body}
        return ModelResponse(
            text="".join(block["text"] for block in content if block["type"] == "text"),
            finish_reason="stop" if calls and reason == "tool_use" else _STOP_REASONS.get(reason, "other"),
            model=reply.get("model") or body["model"],
            usage=_usage(reply.get("usage") or {}),
            sent=sent | ({"response_format": "json_schema"} if "format" in body.get("output_config", ()) else {}),
            provider_finish_reason=str(reason or ""),
            tool_calls=calls,
            native=native_blocks(content),
        )


def _has_thinking(body: dict[str, Any]) -> bool:
    replies = (message["content"] for message in body["messages"] if message["role"] == "assistant")
    return any(block["type"].endswith("thinking") for blocks in replies for block in blocks)


def _read_call(block: dict[str, Any]) -> ToolCall:
    return ToolCall(id=block.get("id") or "", name=block["name"], arguments=arguments_text(block.get("input")))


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
