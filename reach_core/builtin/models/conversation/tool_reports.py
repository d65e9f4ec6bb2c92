"""Telling the task's stream, and the observers, of a reply's tools.

What has been told is noted in the reply's entry, in the same batch, so a replay tells nothing twice.
"""

from typing import Any

from reach_core import ToolCall, ToolUse
from reach_core.extend import Effect

_ANNOUNCED, _REPORTED = "announced", "reported"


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
