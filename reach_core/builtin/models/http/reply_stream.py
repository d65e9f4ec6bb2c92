"""Reading a streamed reply into the JSON that the server would have sent whole.

The SDKs' own helpers are not used: they take a stream that ends early for a reply, and merge distinct tool calls.
"""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any, Protocol

from reach_core import ModelUnavailable
from reach_core.builtin.models.http.provider_errors import is_error
from reach_core.builtin.models.http.wire_json import read_body

GARBLED = (ValueError, RecursionError, LookupError, TypeError, AttributeError)
"""What reading JSON of the wrong shape raises."""
_BLANK = b" \t\r\n\xef\xbb\xbf"  # white space, and a byte order mark
_START_OF_AN_EVENT = re.compile(rb"(data|event|id|retry)?:")


class Assembler(Protocol):
    """Puts together the events of one stream."""

    def add(self, event: Any) -> str:
        """Take the JSON of the next event, and return the text that it adds to the answer."""

    def whole(self) -> Any:
        """The reply as it would have come without streaming, or `None` if the server has not said that it is over."""


async def read_stream(response: Any, assembler: Assembler, on_delta: Callable[[str], None]) -> Any:
    """Return the JSON of a reply or an error, and close the `httpx2` response. Raises `ConnectionError` if cut off."""
    async with aclosing(response), aclosing(_chunks(response)) as chunks:
        start = await _up_to_first_line(chunks)
        if not _START_OF_AN_EVENT.match(start):  # an error, or a server that does not stream; its headers may not say
            return read_body(start + b"".join([chunk async for chunk in chunks]))
        try:
            async with aclosing(_events(start, chunks)) as events:
                previous = ""
                async for data in events:
                    event = read_body(data)
                    if (piece := _take(event, assembler)) is None:
                        return event
                    if piece or data != previous:  # a repeat is a ping, which also comes while the model is stalled
                        on_delta(piece)
                    previous = data
        except ConnectionError:
            if assembler.whole() is None:
                raise
    if (whole := assembler.whole()) is None:
        raise ConnectionError("the stream ended before the reply did")
    return whole


def _take(event: Any, assembler: Assembler) -> str | None:
    """The text that an event adds, or `None` if it is an error."""
    with suppress(*GARBLED):
        if is_error(event):
            return None
        if isinstance(piece := assembler.add(event), str):
            return piece
    raise ModelUnavailable("the stream holds a garbled event", error_type="invalid_response")


async def _chunks(response: Any) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                yield chunk
    except Exception as error:  # the core does not import the HTTP client, so it cannot name its errors
        raise ConnectionError(repr(error)) from error


async def _up_to_first_line(chunks: AsyncGenerator[bytes]) -> bytes:
    """Read until a line that is not blank has ended. Returns all that has come, from the start of that line."""
    start = bytearray()
    async for chunk in chunks:
        added = chunk if start else chunk.lstrip(_BLANK)
        start += added
        if b"\n" in added:
            break
    return bytes(start)


async def _events(start: bytes, chunks: AsyncGenerator[bytes]) -> AsyncGenerator[str]:
    """The data of each server-sent event, in a body that begins with `start` and goes on in `chunks`."""
    unfinished = bytearray()
    chunk: bytes | None = start
    while chunk is not None:
        unfinished += chunk.replace(b"\r", b"")
        if b"\n" in chunk:
            *events, unfinished = unfinished.split(b"\n\n")
            for data in filter(None, map(_data, events)):
                yield data
        chunk = await anext(chunks, None)
    if data := _data(unfinished):
        yield data


def _data(event: bytearray) -> str:
    """Only a ping is known by its name, as its data need not be JSON. Providers repeat any other name in the data."""
    lines = event.decode(errors="replace").split("\n")
    data = "\n".join(line.removeprefix("data:") for line in lines if line.startswith("data:")).strip()
    return "" if data == "[DONE]" or "event: ping" in lines else data
