"""What chat completions and Responses write and read alike."""

import base64
import hashlib
from collections.abc import Iterator, Sequence, Set
from typing import Any

from reach_core import ChatRequest, File, Message, ToolCall, Usage, arguments_text
from reach_openai.strict import make_strict


def data_url(file: File) -> str:
    return f"data:{file.type};base64,{base64.b64encode(file.content).decode()}"


def with_plain_ids(messages: Sequence[Message]) -> Iterator[Message]:
    """The messages with call ids of nine letters and digits, which every server takes."""
    for message in messages:
        calls = tuple(call.model_copy(update={"id": _plain(call.id)}) for call in message.tool_calls)
        yield message.model_copy(update={"tool_calls": calls, "tool_call_id": _plain(message.tool_call_id)})


def _plain(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def output_format(request: ChatRequest, refused: Set[str]) -> dict[str, Any] | None:
    """The strictest format that the server has not refused, as Responses writes it."""
    if request.response_format is None:
        return None
    try:
        schema, strict = make_strict(request.response_format), True
    except ValueError:
        schema, strict = request.response_format, False
    if refused.isdisjoint({"json_schema", str(schema)}):
        return {"type": "json_schema", "name": "output", "schema": schema, "strict": strict}
    mentions_json = "json" in f"{request.system_prompt}{request.messages[-1].text}".lower()  # the mode demands it
    return {"type": "json_object"} if mentions_json and "json_object" not in refused else None


def read_call(call_id: object, function: dict[str, Any]) -> ToolCall:
    arguments = arguments_text(function.get("arguments"))
    return ToolCall(id=str(call_id or ""), name=function["name"], arguments=arguments)


def read_usage(read: object, written: object, cached: object) -> Usage:
    if not (isinstance(read, int) and isinstance(written, int) and read > 0 and written >= 0):
        return Usage.unknown()  # no request is free, so a zero stands for "not counted"
    return Usage(input_tokens=read, output_tokens=written, cached_tokens=cached if isinstance(cached, int) else None)
