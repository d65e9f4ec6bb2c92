"""Telling from a server's error which part of the request it will not take."""

import re
from typing import Any

from reach_openai.chat import LIMIT_FIELDS

WANTS_RESPONSES = re.compile(r"(use|supported in|supported on|supported via) (the )?\S*(v1/responses|responses api)")
_NO_SYSTEM_ROLE = re.compile(
    r"(system|developer)\W+(role|message|prompt|instruction)|\broles?\b.*\bsystem|roles must alternate|only user and"
)
_MISSING = re.compile(r"missing|must be passed|required")
_REASONING = re.compile(r"reasoning_(content|details)|extra_content|encrypted.content|signature|\brs_|\W'reasoning'")
_CALL_ID = re.compile(r"(call.id|tool_calls\S*\.id).*(too long|length|must (be a-z|match)|pattern)")


def refused_feature(text: str, body: dict[str, Any]) -> str | None:
    """The feature that an error names. `text` is in lower case."""
    if "enable_thinking" in text and "enable_thinking" not in body:
        return "thinking"
    if "messages" in body and body["messages"][0]["role"] == "system" and _NO_SYSTEM_ROLE.search(text):
        return "system role"
    if "temperature" in text and "temperature" in body:
        return f"temperature {body['temperature']}" if re.search("range|between| than", text) else "temperature"
    return _of_stream(text, body) or _of_history(text, body) or _of_limit(text, body) or _of_format(text, body)


def sent_format(body: dict[str, Any]) -> dict[str, Any]:
    """The output format in a body of either API, as Responses writes it."""
    wanted: dict[str, Any] = body.get("response_format") or body.get("text", {}).get("format") or {}
    return {**wanted, **wanted.get("json_schema", {})}


def _of_stream(text: str, body: dict[str, Any]) -> str | None:
    if "stream_options" in body and re.search("stream_options|include_usage", text):
        return "stream_options"
    if body.get("stream") and re.search(
        r"(support|verified to) \W?stream|stream\S* (\w+ )?(is not |not |un)support", text
    ):
        return "stream"
    return None


def _of_history(text: str, body: dict[str, Any]) -> str | None:
    if "include" in body and re.search(r"\binclude\b", text) and re.search("encrypted|unknown|support", text):
        return "encrypted reasoning"
    if "reasoning_content" in text and _MISSING.search(text):
        return "missing reasoning"
    if re.search("thought.signature", text) and _MISSING.search(text):
        return "missing signature"
    if re.search("role 'user' after role|roles must alternate", text):
        return "two turns in a row"
    if _REASONING.search(text):
        return "reasoning once"  # it came from another model or account
    return "call ids" if _CALL_ID.search(text) else None


def _of_limit(text: str, body: dict[str, Any]) -> str | None:
    """The server's own, smaller limit holds if none is sent. Where a long prompt is the cause, that is done once."""
    field = next((field for field in (*LIMIT_FIELDS, "max_output_tokens") if field in body), None)
    if field is None:
        return None
    context = re.search(r"maximum context length is (\d+)", text)
    if context and str(body[field]) in text:
        return "limit" if int(context[1]) <= body[field] else "limit once"
    if field not in text:
        return None
    if "context" in text:
        return "limit once"
    if re.search("too large|range|at most| than|exceed|above max", text):
        return "limit"
    return field if field in LIMIT_FIELDS else None


def _of_format(text: str, body: dict[str, Any]) -> str | None:
    wanted = sent_format(body)
    if "schema for function" in text:
        return None
    if "schema" in wanted and re.search("invalid schema|schema conversion|grammar", text):
        return str(wanted["schema"])  # this schema only
    if wanted and "tools" in body and re.search("tool|function", text):
        return "schema with tools"
    return wanted.get("type") if re.search(r"(response|text).format|json.(schema|object|mode)", text) else None
