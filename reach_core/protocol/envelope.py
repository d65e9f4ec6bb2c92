"""The one shape in which requests and responses travel."""

from hashlib import sha256
from typing import Literal

from msgspec import Raw, Struct, json

from reach_core.config import Lane
from reach_core.protocol.records import Call, encode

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


def write_request(call: Call, payload: bytes, sender: str | None) -> bytes:
    request = Envelope(
        protocol_version=PROTOCOL_VERSION,
        message_id=call.message_id,
        task_id=call.task_id,
        parent_message_id=call.parent_message_id,
        from_agent=sender,
        to_agent=call.agent,
        intent="request",
        payload=Raw(payload),
        priority=call.lane,
        ttl_seconds=call.ttl_seconds,
        created_at=call.created_at,
        route=call.route,
    )
    return encode(request)


def write_reply(call: Call, intent: Literal["response", "error"], payload: bytes, id: str, now: float) -> bytes:
    reply = Envelope(
        protocol_version=PROTOCOL_VERSION,
        message_id=id,
        task_id=call.task_id,
        parent_message_id=call.message_id,
        from_agent=call.agent,
        to_agent=call.caller,
        intent=intent,
        payload=Raw(payload),
        priority=call.lane,
        ttl_seconds=None,
        created_at=now,
        route=(),
    )
    return encode(reply)


def payload_of(envelope: bytes) -> bytes:
    return bytes(read_envelope(envelope).payload)


def approval_of(payload: bytes) -> str:
    """What a call stores when this very payload has been approved."""
    return sha256(payload).hexdigest()
