"""The events in a task's stream."""

from typing import Any, Literal

from msgspec import Raw, Struct, json

StreamKind = Literal["emit", "text", "tool_call", "tool_result", "review", "reset", "end"]


class StreamEvent(Struct, frozen=True, kw_only=True):
    """`data` is plain JSON, and `message_id` is the call that it comes from. Ids sort in the stream's order."""

    id: str
    kind: StreamKind
    message_id: str
    at: float
    data: Any


class StoredEvent(Struct, array_like=True, gc=False):
    kind: StreamKind
    message_id: str
    at: float
    data: Raw


read_event = json.Decoder(StoredEvent).decode
