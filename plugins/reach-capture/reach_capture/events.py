"""Splits a stream into server-sent events. Each keeps its exact bytes, since the script is to get those."""

import re

_END_OF_EVENT = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class EventSplitter:
    def __init__(self) -> None:
        self._unread = bytearray()

    @property
    def rest(self) -> bytes:
        """What has come since the last whole event."""
        return bytes(self._unread)

    def add(self, chunk: bytes) -> list[bytes]:
        """Return the events that these bytes complete."""
        searched = max(0, len(self._unread) - 3)  # an event's end may have begun in the last chunk
        self._unread += chunk
        events, start = [], 0
        for end in [match.end() for match in _END_OF_EVENT.finditer(self._unread, searched)]:
            events.append(bytes(self._unread[start:end]))
            start = end
        del self._unread[:start]
        return events


def data_of(event: bytes) -> bytes:
    lines = [line.removeprefix(b"data:").strip() for line in event.splitlines() if line.startswith(b"data:")]
    return b"\n".join(lines)
