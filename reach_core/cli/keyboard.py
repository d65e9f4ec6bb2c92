"""Lines from stdin, read while the event loop goes on serving."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections import deque
from concurrent.futures import Future

from reach_core.cli.output import printable
from reach_core.errors import InvalidPayload, LimitExceeded

_TERMINAL_LINE_BYTES = 4095 if sys.platform == "linux" else 1023
"""A terminal drops the rest of a longer line, without a word."""


class Keyboard:
    """Its methods raise `EOFError` at the end of the input, and can be cancelled without losing a line."""

    def __init__(self, longest_line: int) -> None:
        # Not `sys.stdin`: Python could not close that on exit while a thread waits in it.
        self._file = open(0, encoding="utf-8-sig", errors="surrogateescape", closefd=False)  # noqa: SIM115
        self._longest_line = longest_line
        self.has_person = self._file.isatty() and sys.stderr.isatty()
        """Whether somebody sees a prompt and can answer it."""
        self._typed_ahead: deque[str] = deque()
        self._reading: Future[str] | None = None

    async def message(self, prompt: str) -> str:
        self._prompt(prompt)
        if self._typed_ahead:
            self._prompt(printable(self._typed_ahead[0]).removesuffix("\n") + "\n")
            return self._checked(self._typed_ahead.popleft())
        return self._checked(await self._read())

    async def answer(self, prompt: str) -> str:
        """Only what is typed after the prompt. Whole lines from before it are kept for `message`."""
        if self._reading and self._reading.done():
            self._typed_ahead.append(await self._read())
        self._clear_terminal()
        self._prompt(prompt)
        return self._checked(await self._read())

    def _clear_terminal(self) -> None:
        if sys.platform == "win32":
            import msvcrt

            while msvcrt.kbhit():
                msvcrt.getwch()
        else:
            import select
            import termios

            # Not `readline`, which would wait for the rest of a line that Ctrl-D has handed over.
            while not self._reading and select.select([0], [], [], 0)[0] and (line := os.read(0, 65_536)):
                self._typed_ahead.append(line.decode(errors="surrogateescape"))
            termios.tcflush(0, termios.TCIFLUSH)

    def _prompt(self, text: str) -> None:
        if self.has_person:
            print(text, end="", file=sys.stderr, flush=True)

    async def _read(self) -> str:
        if not self._reading:
            self._reading = Future()
            self._reading.set_running_or_notify_cancel()  # so that it outlasts a caller that is cancelled
            threading.Thread(target=self._read_into, args=[self._reading], daemon=True).start()
        line = await asyncio.wrap_future(self._reading)
        self._reading = None
        return line

    def _read_into(self, reading: Future[str]) -> None:
        try:
            reading.set_result(self._file.readline(self._longest_line + 1))
        except OSError as error:
            reading.set_exception(error)

    def _checked(self, line: str) -> str:
        if not line:
            raise EOFError
        line = line.removesuffix("\n")
        try:
            size = len(line.encode())
        except UnicodeEncodeError:
            raise InvalidPayload("the line is not UTF-8 text") from None
        if size > self._longest_line:
            raise LimitExceeded(f"the line is larger than limits.payload_bytes = {self._longest_line:,}")
        if size >= _TERMINAL_LINE_BYTES and self._file.isatty():
            raise LimitExceeded(f"the terminal has cut the line at {size:,} bytes, so it is not sent: pipe it in")
        return line
