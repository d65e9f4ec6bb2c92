"""Putting the events of a streamed message together."""

from collections import defaultdict
from typing import Any

_DELTAS = {  # the field that holds the piece, and the block's field that it adds to
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}


class MessageStream:
    """A call's `input` stays the text that the model wrote, so arguments that are cut off cannot pass for whole."""

    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[int, defaultdict[str, list[str]]] = {}

    def add(self, event: Any) -> str:
        match event["type"]:
            case "message_start":
                self._message["model"] = event["message"].get("model")
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
                self._pieces[event["index"]] = defaultdict(list)
                return self._add_piece(event["index"], "text", event["content_block"].get("text"))
            case "content_block_delta" if event["delta"]["type"] in _DELTAS:
                source, field = _DELTAS[event["delta"]["type"]]
                return self._add_piece(event["index"], field, event["delta"][source])
            case "message_delta":
                self._message["stop_reason"] = event["delta"].get("stop_reason") or self._message.get("stop_reason")
                self._count(event.get("usage"))
        return ""

    def whole(self) -> dict[str, Any] | None:
        if not self._message.get("stop_reason"):
            return None
        content = [
            block | {field: "".join(pieces) for field, pieces in self._pieces[index].items()}
            for index, block in self._blocks.items()
        ]
        return self._message | {"content": content, "usage": self._usage}

    def _add_piece(self, index: int, field: str, piece: object) -> str:
        if not piece:
            return ""
        if not isinstance(piece, str):
            raise TypeError("a delta is not text")
        self._pieces[index][field].append(piece)
        return piece if field == "text" else ""

    def _count(self, usage: dict[str, Any] | None) -> None:
        """The counts are running totals, so a later one replaces an earlier."""
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}
