"""The adapter: it picks one of OpenAI's two APIs for each request, and sends it through the SDK."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from reach_core import (
    ChatRequest,
    Complaint,
    HTTPAdapter,
    HTTPSettings,
    ModelAccessDenied,
    ModelError,
    ModelRejected,
    ModelResponse,
    ModelThrottled,
)
from reach_openai import chat, responses
from reach_openai.blame import WANTS_RESPONSES, refused_feature, sent_format
from reach_openai.chat import LIMIT_FIELDS
from reach_openai.chat_stream import ChatStream
from reach_openai.parts import with_plain_ids
from reach_openai.responses import ResponsesStream

if TYPE_CHECKING:
    from ssl import SSLContext

    from httpx2 import Response
    from openai import AsyncOpenAI

_NO_ACCESS = {
    *("credit_balance_exhausted", "organization_usage_limit_exceeded"),  # OpenAI
    *("organization_spend_limit_exceeded", "project_spend_limit_exceeded"),
    *("1113", "1211", "1308", "1309", "1310"),  # Zhipu
    "Arrearage",  # DashScope
}
_TRACED = ("model", "temperature", *LIMIT_FIELDS, "max_output_tokens", "enable_thinking", "stream")


class OpenAISettings(HTTPSettings):
    api: Literal["auto", "chat", "responses"] = "auto"
    """Responses is picked for tools at OpenAI itself, and wherever the server's error asks for it."""


class OpenAICompatAdapter(HTTPAdapter):
    """Asks for the most that the protocol offers, and does without what this server refuses."""

    name = "openai"
    default_url = "https://api.openai.com/v1"
    variable_prefix = "OPENAI"
    Settings = OpenAISettings
    settings: OpenAISettings

    @cached_property
    def _tls(self) -> SSLContext:
        from httpx2 import create_ssl_context

        return create_ssl_context()

    def connect(self, key: str) -> AsyncOpenAI:
        from httpx2 import AsyncClient, AsyncHTTPTransport
        from openai import AsyncOpenAI

        transport = AsyncHTTPTransport(verify=self._tls, proxy=self.proxy)
        http = AsyncClient(transport=transport, follow_redirects=False, event_hooks={"request": [self.guard_headers]})
        return AsyncOpenAI(api_key=key, base_url=self.base_url, max_retries=0, timeout=None, http_client=http)

    async def post(self, client: AsyncOpenAI, body: dict[str, Any]) -> Response:
        from httpx2 import RequestError, Response
        from openai import APIConnectionError, APIStatusError

        path = "/responses" if _is_responses(body) else "/chat/completions"
        content = msgspec.json.encode(body)  # several times faster than the SDK's encoder, on a long history
        streams: Any = bool(body.get("stream"))  # the SDK's overloads do not say that a raw response can be a stream
        try:
            return await client.post(path, content=content, cast_to=Response, stream=streams)
        except APIStatusError as error:
            return error.response
        except (APIConnectionError, RequestError) as error:
            raise ConnectionError(repr(error.__cause__ or error)) from error

    def write_chat(self, request: ChatRequest, refused: Set[str]) -> dict[str, Any]:
        is_openai = self.host.endswith((".openai.com", ".openai.azure.com"))
        if request.tools and (not is_openai or "schema with tools" in refused):
            # Most servers hold the whole reply to the schema, and the model can then call no tool.
            request = replace(request, response_format=None)
        if "stream" in refused:
            request = replace(request, on_delta=None)
        if "call ids" in refused:
            request = replace(request, messages=request.converted(with_plain_ids))

        body: dict[str, Any] = {"model": self.settings.model}
        if self._picks_responses(request, refused):
            body |= responses.write(request, refused)
            limit_field: str | None = "max_output_tokens"
        else:
            body |= chat.write(request, refused)
            # Other servers ignore the newer field without a word, which would lift the limit.
            fields = reversed(LIMIT_FIELDS) if self.host.endswith((".openai.com", ".azure.com")) else LIMIT_FIELDS
            limit_field = next((field for field in fields if field not in refused), None)
        if limit_field and refused.isdisjoint({"limit", "limit once"}):
            body[limit_field] = self.settings.max_output_tokens
        if refused.isdisjoint({"temperature", f"temperature {request.temperature}"}):
            body["temperature"] = request.temperature
        if request.on_delta:
            body["stream"] = True
        return body

    def _picks_responses(self, request: ChatRequest, refused: Set[str]) -> bool:
        if self.settings.api != "auto":
            return self.settings.api == "responses"
        return "chat" in refused or (bool(request.tools) and self.host.endswith(".openai.com"))

    def extras(self, body: dict[str, Any]) -> Mapping[str, Any]:
        return responses.translate(self.settings.extra_body) if _is_responses(body) else self.settings.extra_body

    def assembler(self, body: dict[str, Any]) -> ChatStream | ResponsesStream:
        return ResponsesStream() if _is_responses(body) else ChatStream()

    def read(self, reply: Any, body: dict[str, Any]) -> ModelResponse:
        sent = {name: body[name] for name in _TRACED if name in body}
        if wanted := sent_format(body):
            sent["response_format"] = wanted["type"]
        if _is_responses(body):
            return replace(responses.read(reply, body), sent=sent | {"api": "responses"})
        return replace(chat.read(reply, body), sent=sent)

    def blame(self, complaint: Complaint, body: dict[str, Any]) -> str | None:
        text = complaint.text.lower()
        if complaint.moderated:
            return None
        if WANTS_RESPONSES.search(text):
            return "chat" if self.settings.api == "auto" else None
        if feature := refused_feature(text, body):
            return feature
        is_unexplained = self.classify(complaint) is ModelRejected and not re.search("too long|content|1301", text)
        wanted = sent_format(body)
        return f"maybe {wanted['type']}" if wanted and complaint.status in (400, 422) and is_unexplained else None

    def classify(self, complaint: Complaint) -> type[ModelError]:
        if "insufficient_quota" in complaint.text and complaint.code not in _NO_ACCESS:
            dashscope = re.search("aliyun|alibabacloud|allocated quota", self.host + complaint.text.lower())
            return ModelThrottled if dashscope else ModelAccessDenied  # there it can be a per-minute limit
        if complaint.status == 429 and complaint.text.startswith("Request too large"):
            return ModelRejected  # larger than a whole minute's quota
        if WANTS_RESPONSES.search(complaint.text.lower()) and self.settings.api == "auto":
            return ModelRejected  # it may come as a 404
        if complaint.code == "1301":
            return ModelRejected  # Zhipu's content filter
        return ModelAccessDenied if complaint.code in _NO_ACCESS else super().classify(complaint)


def _is_responses(body: dict[str, Any]) -> bool:
    return "messages" not in body
