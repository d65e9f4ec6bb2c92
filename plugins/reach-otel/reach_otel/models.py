"""The attributes of a request to a model, as the GenAI semantic conventions name them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from reach_core import ModelAttempt

Attributes = dict[str, str | int | float | Sequence[str] | None]
_DEFAULT_PORTS = {"http": 80, "https": 443}


def request_attributes(attempt: ModelAttempt, table: Mapping[str, Any]) -> Attributes:
    """`table` is the model's `[models.X]`. It is empty for usage that an agent recorded under a name of its own."""
    usage, was_answered = attempt.usage, attempt.outcome != "error"
    url = urlsplit(table.get("base_url") or "")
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
        "server.address": attempt.server or None,
        "server.port": url.port or _DEFAULT_PORTS.get(url.scheme),
        "reach.model": attempt.model,
        "reach.outcome": attempt.outcome,
        "reach.cost": usage.cost,
    }


def message_attributes(attempt: ModelAttempt) -> Attributes:
    """The prompts and the answer. Earlier messages, and the calls and results of tools, are in spans of their own."""

    def parts(text: str | None) -> list[dict[str, str]]:
        return [{"type": "text", "content": text}] if text else []

    question = {"role": "user", "parts": parts(attempt.user_prompt)}
    answer = {"role": "assistant", "parts": parts(attempt.text), "finish_reason": attempt.finish_reason}
    messages = {
        "gen_ai.system_instructions": parts(attempt.system_prompt),
        "gen_ai.input.messages": [question] if attempt.user_prompt else [],
        "gen_ai.output.messages": [answer] if attempt.text else [],
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in messages.items() if value}
