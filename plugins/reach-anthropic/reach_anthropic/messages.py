"""A conversation as the Messages API takes it."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from reach_core import File, Message, ToolCall

_VALID_ID = re.compile(r"[A-Za-z0-9_-]+")


def write_messages(messages: Sequence[Message], with_thinking: bool) -> Iterator[dict[str, Any]]:
    for role, run in groupby(messages, lambda message: message.role):
        if role == "tool":  # all the results of one reply go in one message
            yield {"role": "user", "content": list(map(_result, run))}
            continue
        for message in run:
            if role == "user":
                yield {"role": "user", "content": _content(message)}
            elif blocks := _reply(message, with_thinking):  # an empty message is refused
                yield {"role": "assistant", "content": blocks}


def native_blocks(content: list[dict[str, Any]]) -> dict[str, Any]:
    """A reply's blocks, if they hold more than the text and the calls. A call leaves only a mark of its place."""
    if all(block["type"] in ("text", "tool_use") for block in content):
        return {}
    return {"anthropic": [{"type": "tool_use"} if block["type"] == "tool_use" else block for block in content]}


def _reply(message: Message, with_thinking: bool) -> list[dict[str, Any]]:
    calls = list(map(_call, message.tool_calls))
    native = message.native.get("anthropic") if with_thinking else None
    if not native or native.count({"type": "tool_use"}) != len(calls) or not (calls or message.text.strip()):
        return [*_words(message.text), *calls]
    in_order = iter(calls)
    kept = (block for block in native if block["type"] != "text" or block["text"].strip())
    return [next(in_order) if block["type"] == "tool_use" else block for block in kept]


def _call(call: ToolCall) -> dict[str, Any]:
    return {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": msgspec.Raw(call.arguments)}


def _result(message: Message) -> dict[str, Any]:
    block: dict[str, Any] = {"type": "tool_result", "tool_use_id": _id(message.tool_call_id)}
    if message.files or message.text.strip():
        block["content"] = _content(message)
    if message.is_error:
        block["is_error"] = True
        block.setdefault("content", "The tool failed.")  # an error may not be empty
    return block


def _id(call_id: str) -> str:
    """Another provider's ids may hold characters that this one refuses."""
    return call_id if _VALID_ID.fullmatch(call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:24]


def _content(message: Message) -> str | list[dict[str, Any]]:
    return [*map(_file, message.files), *_words(message.text)] if message.files else message.text


def _words(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _file(file: File) -> dict[str, Any]:
    source = {"type": "base64", "media_type": file.type, "data": base64.b64encode(file.content).decode()}
    if file.type.startswith("image/"):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": file.name}
