"""A task's stream as text to read: replies as they grow, and a line for each other event."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from typing import TextIO

import click

from reach_core.cli.output import printable, to_json
from reach_core.protocol.stream import StreamEvent

_SILENCE = 0.3
"""No event marks the end of a reply. One that has added nothing for this long lets the next be shown."""
_LONGEST_VALUE = 200


class Narrator:
    """Replies that stream at the same time are shown one after the other. No control character gets through."""

    def __init__(self, file: TextIO, *, heading: Callable[[StreamEvent], str] | None = None) -> None:
        """With `heading`, each reply and each other event begins with that, and no value is shortened."""
        self._file = file
        self._heading = heading
        self._is_dim = not heading and file.isatty() and not os.environ.get("NO_COLOR")
        self._held: dict[str | None, list[StreamEvent]] = {}
        """By source, the text that has not been shown yet."""
        self._shown: set[str | None] = set()
        self._reply: list[StreamEvent] = []
        """The pieces of the reply that was shown last."""
        self._is_in_reply = False
        self._is_in_line = False
        self._silence: asyncio.TimerHandle | None = None

    def show(self, event: StreamEvent) -> None:
        if event.kind == "text":
            self._held.setdefault(event.source, []).append(event)
            if not self._silence or self._reply[0].source == event.source:
                self._show_held(event.source)
        elif event.kind == "reset":
            self._take_back(event)
        else:
            self._show_line(event)

    def finish(self) -> None:
        """Show all that is held and end the line, so that something else can be printed."""
        while self._held:
            self._show_held(next(iter(self._held)))
        if self._silence:
            self._silence.cancel()
            self._silence = None
        self._end_reply()

    def has_just_said(self, result: object) -> bool:
        said = "".join(piece.data for piece in self._reply)
        return bool(said) and isinstance(result, str) and said.strip() == result.strip()

    def _show_held(self, source: str | None) -> None:
        pieces = self._held.pop(source)
        if not self._is_in_reply or self._reply[0].source != source:
            self._end_reply()
            self._reply, self._is_in_reply = [], True
            self._shown.add(source)
            self._write(self._heading(pieces[0]) if self._heading else "")
        self._reply += pieces
        text = printable("".join(piece.data for piece in pieces))
        self._write(text.replace("\n", "\n    ") if self._heading else text)  # so that no line passes for an event
        if self._silence:
            self._silence.cancel()
        self._silence = asyncio.get_running_loop().call_later(_SILENCE, self._after_silence)

    def _after_silence(self) -> None:
        self._silence = None
        if self._held:
            self._show_held(next(iter(self._held)))

    def _take_back(self, event: StreamEvent) -> None:
        """Nothing is erased: the text may have scrolled away, or have lines of the log in it."""
        self._held.pop(event.source, None)
        if event.source in self._shown or self._heading:
            self._shown.discard(event.source)
            self._show_line(event)
            if self._reply and self._reply[0].source == event.source:
                self._reply = []

    def _show_line(self, event: StreamEvent) -> None:
        self.finish()
        line = self._heading(event) + _describe(event, str) if self._heading else _describe(event, _shortened)
        line = printable(line).replace("\n", " ")
        self._write((click.style(line, dim=True) if self._is_dim else line) + "\n")

    def _end_reply(self) -> None:
        self._is_in_reply = False
        if self._is_in_line:
            self._write("\n")

    def _write(self, text: str) -> None:
        if text:
            self._is_in_line = not text.endswith("\n")
            self._file.write(text)
            self._file.flush()


def _describe(event: StreamEvent, fit: Callable[[str], str]) -> str:
    data = event.data
    match event.kind:
        case "tool_call":
            return f"→ {fit(data['name'])} {fit(data['arguments'])}"
        case "tool_result":
            return f"← {fit(data['name'])}{' failed' if data['is_error'] else ''}: {fit(data['result'])}"
        case "reset":
            return "✗ Disregard that reply: it broke off, or was of no use."
        case _:
            return fit(to_json(data, indent=0))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
