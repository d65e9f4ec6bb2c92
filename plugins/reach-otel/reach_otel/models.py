"""The attributes of a request to a model, as the GenAI semantic conventions name them."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from reach_core import ModelAttempt

Attributes = dict[str, str | int | float | Sequence[str] | None]
_DEFAULT_PORTS = {"http": 80, "https": 443}


def request_attributes(attempt: ModelAttempt, table: Mapping[str, Any]) -> Attributes:
    """`table` is the model's `[models.X]`. It is empty for usage that an agent recorded under a name of its own."""
    usage, was_answered = attempt.usage, attempt.outcome != "error"
    server = urlsplit(table.get("base_url") or "")
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": attempt.adapter or "unknown",
        "gen_ai.request.model": attempt.sent.get("model") or table.get("model") or attempt.model,
        "gen_ai.request.temperature": attempt.sent.get("temperature"),
        "gen_ai.response.model": attempt.provider_model if was_answered and attempt.provider_model else None,
        "gen_ai.response.finish_reasons": [attempt.finish_reason] if attempt.finish_reason else None,
        "gen_ai.usage.input_tokens": usage.input_tokens if was_answered else None,
        "gen_ai.usage.output_tokens": usage.output_tokens if was_answered else None,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "server.address": server.hostname,
        "server.port": server.port or _DEFAULT_PORTS.get(server.scheme),
        "reach.model": attempt.model,
        "reach.outcome": attempt.outcome,
        "reach.cost": usage.cost,
    }


def error_type(attempt: ModelAttempt) -> str | None:
    """One of a few values that a backend can group by: an HTTP status, or a word for the kind of failure."""
    if attempt.outcome == "unusable":
        return attempt.finish_reason if attempt.finish_reason in ("length", "refusal") else "unusable"
    if attempt.outcome != "error":
        return None
    # An attempt records a failure only as the core's message.
    message = attempt.error or ""
    if status := re.match(r"\S+ answered (\d{3}):", message):
        return "invalid_response" if status[1] == "200" else status[1]
    for start, kind in (("no answer within", "timeout"), ("no reply from", "connection"), ("cancelled", "cancelled")):
        if message.startswith(start):
            return kind
    return "_OTHER"


def message_attributes(attempt: ModelAttempt) -> Attributes:
    """The prompts and the answer."""

    def parts(text: str | None) -> list[dict[str, str]]:
        return [{"type": "text", "content": text}] if text else []

    answer = {"role": "assistant", "parts": parts(attempt.text), "finish_reason": attempt.finish_reason}
    messages = {
        "gen_ai.system_instructions": parts(attempt.system_prompt),
        "gen_ai.input.messages": [{"role": "user", "parts": parts(attempt.user_prompt)}],
        "gen_ai.output.messages": [] if attempt.text is None else [answer],
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in messages.items() if value}
