"""Putting the chunks of a streamed chat completion together."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from reach_core import arguments_text
from reach_openai.chat import finish_of, text_of


@dataclass
class _Call:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None


class ChatStream:
    def __init__(self) -> None:
        self._reply: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[dict[str, Any]] = []
        self._extra_content: Any = None
        self._calls: list[_Call] = []

    def add(self, event: Any) -> str:
        self._reply |= {name: event[name] for name in ("model", "usage", "system_fingerprint") if event.get(name)}
        if not event.get("choices"):
            return ""
        choice = event["choices"][0]
        if choice.get("index"):
            return ""  # `extra_body` asked for several replies, and the first is the answer
        if choice.get("error"):
            self._choice |= {"error": choice["error"], "finish_reason": "error"}
        # OpenRouter can finish twice. A good reason never replaces a bad one.
        reason, earlier = choice.get("finish_reason"), self._choice.get("finish_reason", "")
        if reason and finish_of(earlier, has_calls=True) == "stop":
            self._choice["finish_reason"] = str(reason)

        delta = choice.get("delta") or {}
        for name in "content", "refusal", "reasoning_content", "reasoning":
            if delta.get(name) is not None:
                self._texts[name].append(text_of(delta[name]))
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for part in delta.get("tool_calls") or ():
            self._add_to_call(part)
        self._extra_content = delta.get("extra_content") or self._extra_content
        return text_of(delta.get("content"))

    def whole(self) -> dict[str, Any] | None:
        if not self._choice:
            return None
        message: dict[str, Any] = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message |= {"reasoning_details": self._details or None, "extra_content": self._extra_content}
        message["tool_calls"] = [
            {
                "id": call.id,
                "function": {"name": call.name, "arguments": "".join(call.arguments)},
                "extra_content": call.extra_content,
            }
            for call in self._calls
            if call.name or any(call.arguments)  # some servers put an empty call in every chunk
        ]
        return self._reply | {"choices": [self._choice | {"message": message}]}

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter sends a block of reasoning in pieces, and wants it back as one, with its signature."""
        last = self._details[-1] if self._details else {}
        words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if words and (last.get("type"), last.get("index")) == (detail["type"], detail.get("index")):
            joined = (last.get(words) or "") + (detail.get(words) or "")
            last |= {name: value for name, value in detail.items() if value} | {words: joined}
        else:
            self._details.append(detail)

    def _add_to_call(self, part: dict[str, Any]) -> None:
        function = part.get("function") or {}
        index, call_id, name = part.get("index"), part.get("id") or "", function.get("name") or ""
        arguments = arguments_text(function.get("arguments"))
        # The index alone will not do: Gemini leaves it out, and Ollama has given every call index 0.
        candidates = [call for call in reversed(self._calls) if index is None or call.index == index]
        call = next((call for call in candidates if call_id and call.id == call_id), next(iter(candidates), None))
        if call is None and not (call_id or name or arguments) and self._calls:
            call = self._calls[-1]  # a signature in a chunk of its own
        if call is None or _starts_another(call, call_id, name, arguments):
            call = _Call(index, call_id)
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.arguments.append(arguments)
        call.extra_content = part.get("extra_content") or call.extra_content


def _starts_another(call: _Call, call_id: str, name: str, arguments: str) -> bool:
    """Whether a chunk starts a new call. Some servers repeat the id and the name in every chunk of one call."""
    if name and call.name and name != call.name:
        return True
    if call.id:
        return bool(call_id) and call_id != call.id and bool(name or not arguments)
    return bool(name) and arguments.startswith("{") and _is_json("".join(call.arguments))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
