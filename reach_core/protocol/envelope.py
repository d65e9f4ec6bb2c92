"""The one shape in which requests and responses travel."""

from typing import Literal

from msgspec import Raw, Struct, json

from reach_core.config import Lane

PROTOCOL_VERSION = 1


class Envelope(Struct, gc=False):
    """A message. `payload` is JSON that only the agents read; a response's parent is the request it answers."""

    protocol_version: int
    message_id: str
    task_id: str
    parent_message_id: str | None
    from_agent: str | None
    to_agent: str | None
    intent: Literal["request", "response", "error"]
    payload: Raw
    priority: Lane
    ttl_seconds: float | None
    created_at: float
    route: tuple[str, ...]


read_envelope = json.Decoder(Envelope).decode


def payload_of(envelope: bytes) -> bytes:
    return bytes(read_envelope(envelope).payload)
