"""A request's JSON as text for the trace. The protocols differ little in this, so one reader serves them all."""

import json
from typing import Any

_SYSTEM_ROLES = ("system", "developer")
_TEXT_FIELDS = ("text", "refusal", "content", "output", "tool_calls")
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SETTINGS = ("model", "temperature", "stream", "n", *_LIMIT_FIELDS)


def prompts(body: dict[str, Any]) -> tuple[str, str]:
    """The system prompt, and the user's. A conversation is written out turn by turn."""
    given = body.get("messages") or body.get("input") or body.get("prompt")
    items = given if isinstance(given, list) else [given]
    system = [body.get("system"), body.get("instructions"), *(each for each in items if _role(each) in _SYSTEM_ROLES)]
    turns = [each for each in items if _role(each) not in _SYSTEM_ROLES]
    if len(turns) == 1 or not any(map(_role, turns)):
        return as_text(system), as_text(turns)
    return as_text(system), "\n\n".join(f"{_role(turn)}: {as_text(turn)}" for turn in turns)


def as_text(part: Any) -> str:
    """The text of a message or of its parts. A tool call reads `name(arguments)`, and an image only as its type."""
    if isinstance(part, list):
        return "\n".join(filter(None, map(as_text, part)))
    if not isinstance(part, dict):
        return "" if part is None else str(part)
    call = part["function"] if isinstance(part.get("function"), dict) else part
    if "name" in call and (arguments := call.get("arguments", call.get("input"))) is not None:
        written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return f"{call['name']}({written})"
    if "role" in part or not part.keys().isdisjoint(_TEXT_FIELDS):
        return as_text([part.get(field) for field in _TEXT_FIELDS])
    return f"[{part.get('type', 'part')}]"


def settings(body: dict[str, Any]) -> dict[str, Any]:
    return {name: body[name] for name in _SETTINGS if isinstance(body.get(name), str | int | float)}


def output_limit(body: dict[str, Any]) -> int | None:
    """The most tokens that all of the request's replies can have, if it says so."""
    limits = [body[field] for field in _LIMIT_FIELDS if isinstance(body.get(field), int)]
    replies = body["n"] if isinstance(body.get("n"), int) else 1
    return max(0, max(limits) * replies) if limits else None


def _role(item: Any) -> str:
    return str(item.get("role") or item.get("type") or "") if isinstance(item, dict) else ""
