"""Telling the task's stream, and the observers, how a model call goes. Nothing here steers it.

What has been told is noted in the reply's entry, in the same batch, so a replay tells nothing twice.
"""

import asyncio
from contextlib import suppress
from contextvars import Context as Variables
from typing import Any

from reach_core import LimitExceeded, ToolCall, ToolUse
from reach_core.extend import Effect

_PAUSE = 0.025
"""The first piece of text goes out at once. After that, pieces share an event for this long."""
_STREAMED, _ANNOUNCED, _REPORTED = "streamed", "announced", "reported"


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


class ToolReports:
    """The tools of one reply."""

    def __init__(self, answer: Effect[Any], *, stream: bool) -> None:
        self._answer = answer
        self._stream = stream
        self.are_wanted = stream or answer.are_tools_observed

    def called(self, calls: tuple[ToolCall, ...]) -> None:
        if self._stream and not self._answer.state.get(_ANNOUNCED):
            for call in calls:
                self._answer.publish("tool_call", call.model_dump())
            self._answer.state[_ANNOUNCED] = True
            self._answer.save_soon()

    def ended(self, position: int, use: ToolUse) -> None:
        reported = self._answer.state.setdefault(_REPORTED, [])
        # An operator can retry a child that has failed, and then it has a second result.
        if (outcome := [position, use.is_error]) not in reported:
            if self._stream:
                shown = ("id", "name", "result", "is_error", "message_id")
                self._answer.publish("tool_result", {name: getattr(use, name) for name in shown})
            reported.append(outcome)
            self._answer.report_tool(use)
