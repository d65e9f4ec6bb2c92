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
    source: str | None = None
    """Which of the call's effects it comes from, such as the model request whose text a `reset` takes back."""


class StoredEvent(Struct, array_like=True, omit_defaults=True, gc=False):
    kind: StreamKind
    message_id: str
    at: float
    data: Raw
    source: str | None = None


read_event = json.Decoder(StoredEvent).decode
