"""What observers are told."""

from typing import Protocol

from msgspec import Struct

from reach_core.protocol.records import Call, ModelAttempt
from reach_core.protocol.usage import NO_USAGE, Usage


class CallEvent(Struct, frozen=True):
    """A call made the move `call.history[-1]`. A claim is no commit, so `processing` shows only in the history."""

    call: Call
    ends_task: bool = False


class ModelEvent(Struct, frozen=True):
    """A call sent a request to a model."""

    call: Call
    attempt: ModelAttempt


class ToolUse(Struct, kw_only=True):
    """A model's call of a tool, and what came of it."""

    id: str
    """The provider's id for the call."""
    name: str
    arguments: str
    """JSON text as the model wrote it, so it may be malformed."""
    result: str | None = None
    """What the model was told. `None` until the tool has ended."""
    is_error: bool = False
    files: list[str] = []
    """The names of the files in the result."""
    started_at: float | None = None
    duration: float | None = None
    message_id: str | None = None
    """The child that carries it out, if the tool is an agent."""
    usage: Usage = NO_USAGE
    """Of that child and its descendants. An event leaves it out, since they have events of their own."""


class ToolEvent(Struct, frozen=True):
    """A tool that a call's model asked for has ended."""

    call: Call
    tool: ToolUse


Event = CallEvent | ModelEvent


class Observer(Protocol):
    """Sees the events of one process, in order.

    It may also have an `observe_tool(event)`, for each `ToolEvent`, and a `close()`, which is called after the last.
    """

    def observe(self, event: Event) -> None:
        """May block. An exception is logged once; events are dropped while the observer is 50,000 behind."""
