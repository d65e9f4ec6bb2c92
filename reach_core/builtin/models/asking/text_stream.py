"""Sending a reply's text to the task's stream as it arrives.

That some has been sent is noted in the reply's entry, in the same batch, so it can be taken back after a crash.
"""

import asyncio
from contextlib import suppress
from contextvars import Context as Variables
from typing import Any

from reach_core import LimitExceeded
from reach_core.extend import Effect

_PAUSE = 0.025
"""The first piece of text goes out at once. After that, pieces share an event for this long."""
_STREAMED = "streamed"


class TextStream:
    """The text of one reply. If a request has streamed some and gives no usable reply, a `reset` follows."""

    def __init__(self, answer: Effect[Any]) -> None:
        self._answer = answer
        self._pieces: list[str] = []
        self._pause: asyncio.TimerHandle | None = None

    def begin(self) -> None:
        """A reply is about to be asked for, perhaps after a crash, or in place of one that is no longer of use."""
        state = self._answer.state
        state.setdefault(_STREAMED, not self._answer.is_new)  # an entry that is done again has lost its state
        if state[_STREAMED]:
            self.take_back()
            self._answer.save_soon()

    def add(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            if not self._pause:
                self._send()

    def end_request(self) -> None:
        if self._pause:
            self._pause.cancel()
            self._pause = None

    def finish(self) -> None:
        """Call this just before a request is saved."""
        if self._answer.has_value:
            self._publish()
        else:
            self.take_back()

    def take_back(self) -> None:
        self._pieces.clear()
        if self._answer.state.get(_STREAMED):
            self._answer.state[_STREAMED] = False
            self._answer.publish("reset", None)

    def _send(self) -> None:
        self._pause = None
        if self._pieces:
            with suppress(LimitExceeded):  # the pieces are kept, so `finish` raises it where the agent hears of it
                self._publish()
            self._pause = asyncio.get_running_loop().call_later(_PAUSE, self._send, context=Variables())

    def _publish(self) -> None:
        if not self._pieces:
            return
        if not self._answer.state.get(_STREAMED):
            self._answer.state[_STREAMED] = True
            self._answer.save_soon()
        self._answer.publish("text", "".join(self._pieces).encode(errors="replace").decode())
        self._pieces.clear()
