"""Reads the answer and the usage out of a reply, whole or streamed, in each protocol.

A reply that is not as its protocol says raises `LookupError`, `TypeError` or `AttributeError`.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, Literal

from reach_capture.prompts import as_text
from reach_core import Usage

_FinishReason = Literal["stop", "length", "refusal", "other"]
_FINISH_REASONS: dict[str, _FinishReason] = {
    **dict.fromkeys(("stop", "tool_calls", "completed", "end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal"), "refusal"),
}
_REASONING = ("reasoning", "thinking", "redacted_thinking")


class Reply(ABC):
    def __init__(self) -> None:
        self.model = ""
        self.reason = ""
        """The provider's word for why the answer ended. It is empty until then."""
        self.usage = Usage.unknown()
        self.stated_input_tokens: int | None = None
        self.is_complete = False
        """Whether the stream's last event has come."""
        self._texts: defaultdict[object, list[str]] = defaultdict(list)
        self._calls: list[tuple[str, list[str]]] = []
        """The name of each streamed tool call, and the pieces of its arguments."""

    @property
    def text(self) -> str:
        texts = ["".join(pieces) for pieces in self._texts.values()]
        return as_text([*texts, *({"name": name, "arguments": "".join(pieces)} for name, pieces in self._calls)])

    @property
    def finish_reason(self) -> _FinishReason:
        return _FINISH_REASONS.get(self.reason, "other")

    @abstractmethod
    def read_whole(self, data: Any) -> None: ...

    @abstractmethod
    def read_event(self, data: Any) -> None: ...

    def _set_answer(self, parts: list[Any]) -> None:
        self._texts.clear()
        self._calls.clear()
        self._texts[0].append(as_text([part for part in parts if part.get("type") not in _REASONING]))


class Chat(Reply):
    """Chat completions. Plain completions and embeddings report their usage in the same way."""

    def read_whole(self, data: Any) -> None:
        self._read_totals(data)
        choices = [] if "data" in data else data["choices"]  # embeddings have no answer to show
        self.reason = str(choices[0].get("finish_reason") or "") if choices else "stop"
        self._set_answer([choice.get("message") or choice for choice in choices])

    def read_event(self, data: Any) -> None:
        self._read_totals(data)
        for choice in data.get("choices") or []:
            self.reason = str(choice.get("finish_reason") or self.reason)
            delta = choice.get("delta") or {}
            piece = delta.get("content") or delta.get("refusal") or choice.get("text")
            self._texts[choice.get("index")].append(as_text(piece))
            for call in delta.get("tool_calls") or []:
                if name := call["function"].get("name"):
                    self._calls.append((name, []))
                self._calls[-1][1].append(as_text(call["function"].get("arguments")))

    def _read_totals(self, data: Any) -> None:
        self.model = str(data.get("model") or self.model)
        if not (usage := data.get("usage")):
            return
        read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if total := usage.get("total_tokens"):
            written = max(written or 0, total - read)  # Gemini counts thinking in the total alone
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", usage.get("prompt_cache_hit_tokens"))
        self.usage = _usage(read, written, cached)


class Responses(Reply):
    def read_whole(self, data: Any) -> None:
        usage = data.get("usage") or {}
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
        self.usage = _usage(usage.get("input_tokens"), usage.get("output_tokens"), cached)
        self.model = str(data.get("model") or "")
        self.reason = str((data.get("incomplete_details") or {}).get("reason") or data.get("status") or "completed")
        if output := data.get("output"):
            self._set_answer(output)

    def read_event(self, data: Any) -> None:
        if data["type"] == "response.output_text.delta":
            self._texts[data.get("output_index")].append(as_text(data["delta"]))
        elif data["type"] in ("response.completed", "response.incomplete", "response.failed"):
            self.is_complete = True
            self.read_whole(data["response"])


class Messages(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, Any] = {}

    def read_whole(self, data: Any) -> None:
        self.model = str(data.get("model") or "")
        self._read_end(data.get("stop_reason"), data.get("usage"))
        self._set_answer(data["content"])

    def read_event(self, data: Any) -> None:
        match data["type"]:
            case "message_start":
                self.model = str(data["message"].get("model") or "")
                self._counts = data["message"].get("usage") or {}
            case "content_block_start" if name := data["content_block"].get("name"):
                self._calls.append((name, []))
            case "content_block_delta" if "partial_json" in data["delta"]:
                self._calls[-1][1].append(as_text(data["delta"]["partial_json"]))
            case "content_block_delta":
                self._texts[data.get("index")].append(as_text(data["delta"].get("text")))
            case "message_delta":
                self._read_end(data["delta"].get("stop_reason"), data.get("usage"))
            case "message_stop":
                self.is_complete = True

    def _read_end(self, reason: str | None, usage: dict[str, Any] | None) -> None:
        """A stream's counts are cumulative, and `input_tokens` leaves out what went to or came from the cache."""
        self.reason = str(reason or "")
        if not usage:
            return
        counts = self._counts = self._counts | {name: count for name, count in usage.items() if count is not None}
        self.stated_input_tokens, cached = counts["input_tokens"], counts.get("cache_read_input_tokens")
        read = counts["input_tokens"] + (cached or 0) + (counts.get("cache_creation_input_tokens") or 0)
        self.usage = _usage(read, counts.get("output_tokens"), cached)


PROTOCOLS: dict[str, tuple[str, type[Reply]]] = {
    "/chat/completions": ("openai", Chat),
    "/completions": ("openai", Chat),
    "/embeddings": ("openai", Chat),
    "/responses": ("openai", Responses),
    "/responses/compact": ("openai", Responses),
    "/messages": ("anthropic", Messages),
}
"""By the end of a request's path: the adapter that speaks its protocol, and the reader of its reply."""


def _usage(read: object, written: object, cached: object) -> Usage:
    if not (isinstance(read, int) and isinstance(written, int) and read > 0 and written >= 0):
        return Usage.unknown()  # no request is free, so a zero stands for "not counted"
    return Usage(input_tokens=read, output_tokens=written, cached_tokens=cached if isinstance(cached, int) else None)
