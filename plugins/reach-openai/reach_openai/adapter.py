"""Chat completions, as OpenAI and the servers that imitate it speak them."""

from __future__ import annotations

import re
from collections.abc import Set
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from reach_core import (
    HTTPAdapter,
    ModelAccessDenied,
    ModelError,
    ModelRejected,
    ModelResponse,
    ModelThrottled,
    ProviderError,
    Usage,
)
from reach_openai.strict import make_strict

if TYPE_CHECKING:
    from ssl import SSLContext

    from httpx2 import Response
    from openai import AsyncOpenAI

_FINISH_REASONS: dict[str, Literal["stop", "length", "refusal"]] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn", ""), "stop"),
    "max_tokens": "length",
    "model_length": "length",
    "length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
}
_NO_ACCESS = {
    *("credit_balance_exhausted", "organization_usage_limit_exceeded"),  # OpenAI
    *("organization_spend_limit_exceeded", "project_spend_limit_exceeded"),
    *("1113", "1211", "1308", "1309", "1310"),  # Zhipu
    "Arrearage",  # DashScope
}
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_NO_SYSTEM_ROLE = re.compile(
    r"(system|developer)\W+(role|message|prompt|instruction)|\broles?\b.*\bsystem|roles must alternate|only user and"
)
_HAN = re.compile(r"[\u3400-\u9fff]")
_OTHER_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff]")  # Thai, Lao and Japanese kana


class OpenAICompatAdapter(HTTPAdapter):
    """Asks for the most that the protocol offers, and does without what this server refuses."""

    name = "openai"
    default_url = "https://api.openai.com/v1"
    variable_prefix = "OPENAI"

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
        from httpx2 import Response
        from openai import APIConnectionError, APIStatusError

        try:
            return await client.post("/chat/completions", body=body, cast_to=Response)
        except APIStatusError as error:
            return error.response
        except APIConnectionError as error:
            raise ConnectionError(repr(error.__cause__ or error)) from error

    def write(
        self, system: str, user: str, schema: dict[str, Any] | None, temperature: float, refused: Set[str]
    ) -> dict[str, Any]:
        if system and "system role" in refused:
            system, user = "", f"{system}\n\n{user}"
        messages = [{"role": "system", "content": system}] if system else []
        body: dict[str, Any] = {
            "model": self.settings.model,
            "messages": [*messages, {"role": "user", "content": user}],
        }
        if refused.isdisjoint({"temperature", f"temperature {temperature}"}):
            body["temperature"] = temperature
        # Other servers ignore the newer field without a word, which would lift the limit.
        fields = reversed(_LIMIT_FIELDS) if self.host.endswith((".openai.com", ".azure.com")) else _LIMIT_FIELDS
        field = next((field for field in fields if field not in refused), None)
        if field and refused.isdisjoint({"limit", "limit once"}):
            body[field] = self.settings.max_output_tokens
        if "thinking" in refused:
            body["enable_thinking"] = False
        if schema is not None:
            native = _json_schema(schema)
            if refused.isdisjoint({"json_schema", str(native)}):
                body["response_format"] = native
            elif "json_object" not in refused and "json" in f"{system}{user}".lower():  # the mode demands the word
                body["response_format"] = {"type": "json_object"}
        return body

    def blame(self, failure: ProviderError, body: dict[str, Any]) -> str | None:
        text = failure.text.lower()
        mode = body.get("response_format", {}).get("type")
        if "enable_thinking" in text and "enable_thinking" not in body:
            return "thinking"
        if body["messages"][0]["role"] == "system" and _NO_SYSTEM_ROLE.search(text):
            return "system role"
        if "temperature" in text and "temperature" in body:
            return f"temperature {body['temperature']}" if re.search("range|between| than", text) else "temperature"
        if field := next((field for field in _LIMIT_FIELDS if field in body), None):
            # Without the field the server's own, smaller limit holds. A long prompt's need not be the next one's.
            context = re.search(r"maximum context length is (\d+)", text)
            if context and str(body[field]) in text:
                return "limit" if int(context[1]) <= body[field] else "limit once"
            if field in text and "context" in text:
                return "limit once"
            if field in text:
                return "limit" if re.search("too large|range|at most| than|exceed", text) else field
        if mode == "json_schema" and re.search("invalid schema|schema conversion|grammar", text):
            return str(body["response_format"])  # this schema only
        named = re.search("response.format|json.(schema|object|mode)", text)
        unexplained = failure.status in (400, 422) and not re.search("context|too long|content|1301|inspection", text)
        return mode if named or unexplained else None

    def classify(self, failure: ProviderError) -> type[ModelError]:
        if "insufficient_quota" in failure.text and failure.code not in _NO_ACCESS:
            dashscope = re.search("aliyun|alibabacloud|allocated quota", self.host + failure.text.lower())
            return ModelThrottled if dashscope else ModelAccessDenied  # there it can be a per-minute limit
        if failure.status == 429 and failure.text.startswith("Request too large"):
            return ModelRejected  # larger than a whole minute's quota
        if failure.code == "1301":
            return ModelRejected  # Zhipu's content filter
        return ModelAccessDenied if failure.code in _NO_ACCESS else super().classify(failure)

    def read(self, reply: Any, body: dict[str, Any]) -> ModelResponse:
        choice = reply["choices"][0]
        if choice.get("error"):
            raise LookupError("the choice holds an error instead of a reply")
        usage = _usage(reply.get("usage") or {})
        reason = str(choice.get("finish_reason") or "")
        finish = _finish(reason, usage, body)
        message = choice["message"] if finish == "stop" else choice.get("message") or {}  # a blocked reply has none
        refusal, text = message.get("refusal"), message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        if reply.get("system_fingerprint") == "fp_ollama":
            _refuse_truncated(body, usage)
        sent = {
            name: body[name] for name in ("model", "temperature", *_LIMIT_FIELDS, "enable_thinking") if name in body
        }
        return ModelResponse(
            text=refusal or text,
            finish_reason="refusal" if refusal else finish,
            model=reply.get("model") or body["model"],
            usage=usage,
            sent=sent | ({"response_format": body["response_format"]["type"]} if "response_format" in body else {}),
            provider_finish_reason=reason,
        )


def _finish(reason: str, usage: Usage, body: dict[str, Any]) -> Literal["stop", "length", "refusal", "other"]:
    limit = body.get("max_tokens") or body.get("max_completion_tokens")
    if not reason and limit and (usage.output_tokens or 0) >= limit:
        return "length"  # a server that gives no reason does not say so either
    return _FINISH_REASONS.get(reason.partition(":")[0].lower(), "other")  # Gemini adds details after a colon


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        wanted = {"schema": make_strict(schema), "strict": True}
    except ValueError:
        wanted = {"schema": schema, "strict": False}
    return {"type": "json_schema", "json_schema": {"name": "output", **wanted}}


def _usage(usage: dict[str, Any]) -> Usage:
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if isinstance(read, int) and isinstance(total := usage.get("total_tokens"), int):
        written = max(written or 0, total - read)  # Gemini counts thinking in the total alone
    if not (isinstance(read, int) and isinstance(written, int) and read > 0 and written >= 0):
        return Usage.unknown()  # no request is free, so a zero stands for "not counted"
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", usage.get("prompt_cache_hit_tokens"))
    return Usage(input_tokens=read, output_tokens=written, cached_tokens=cached if isinstance(cached, int) else None)


def _refuse_truncated(body: dict[str, Any], usage: Usage) -> None:
    """Ollama cuts a long prompt to about half its context, and answers the rest."""
    fewest = sum(_fewest_tokens(message["content"]) for message in body["messages"])
    if usage.input_tokens and 1000 < usage.input_tokens < fewest:
        raise ModelRejected(
            f"Ollama read only {usage.input_tokens} tokens of a prompt of {fewest} or more: raise OLLAMA_CONTEXT_LENGTH"
        )


def _fewest_tokens(text: str) -> int:
    """A low estimate: a token for each word, or for every few characters in a script that has no spaces."""
    words = re.findall(r"[^\s,;]+", text)
    return max(len(words), len(_HAN.findall(text)) // 2 + len(_OTHER_UNSPACED.findall(text)) // 4)
