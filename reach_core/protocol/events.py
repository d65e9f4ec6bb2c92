"""What observers are told."""

from typing import Protocol

from msgspec import Struct

from reach_core.protocol.records import Call, ModelAttempt


class CallEvent(Struct, frozen=True):
    """A call made the move `call.history[-1]`. A claim is no commit, so `processing` shows only in the history."""

    call: Call
    ends_task: bool = False


class ModelEvent(Struct, frozen=True):
    """A call sent a request to a model."""

    call: Call
    attempt: ModelAttempt


Event = CallEvent | ModelEvent


class Observer(Protocol):
    """Sees the events of one process, in order. It may also have a `close()`, which is called after the last."""

    def observe(self, event: Event) -> None:
        """May block. An exception is logged once; events are dropped while the observer is 50,000 behind."""
