"""Reading a streamed reply into the JSON that the server would have sent whole.

The SDKs' own helpers are not used: they take a stream that ends early for a reply, and merge distinct tool calls.
"""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any, Protocol

from reach_core import ModelUnavailable
from reach_core.builtin.models.http.provider_errors import is_error

GARBLED = (ValueError, RecursionError, LookupError, TypeError, AttributeError)
"""What reading JSON of the wrong shape raises."""


class Assembler(Protocol):
    """Puts together the events of one stream."""

    def add(self, event: Any) -> str:
        """Take the JSON of the next event, and return the text that it adds to the answer."""

    def whole(self) -> Any:
        """The reply as it would have come without streaming, or `None` if the server has not said that it is over."""


async def read_stream(response: Any, assembler: Assembler, on_delta: Callable[[str], None]) -> str:
    """Return a reply or an error as JSON text, and close the `httpx2` response. Raises `ConnectionError` if cut off."""
    async with aclosing(response), aclosing(_chunks(response)) as chunks:
        if "json" in response.headers.get("content-type", ""):  # an error, or a server that does not stream
            return b"".join([chunk async for chunk in chunks]).decode(errors="replace")
        try:
            async with aclosing(_events(chunks)) as events:
                previous = ""
                async for data in events:
                    if (piece := _take(data, assembler)) is None:
                        return data
                    if piece or data != previous:  # or it is a ping, which a server also sends for a stalled model
                        on_delta(piece)
                    previous = data
        except ConnectionError:
            if assembler.whole() is None:
                raise
    if (whole := assembler.whole()) is None:
        raise ConnectionError("the stream ended before the reply did")
    return json.dumps(whole)


def _take(data: str, assembler: Assembler) -> str | None:
    """The text that an event adds, or `None` if it is an error."""
    with suppress(*GARBLED):
        if is_error(event := json.loads(data)):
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


async def _events(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[str]:
    """The data of each server-sent event. An event's name is of no use, as providers repeat it in the data."""
    unfinished = bytearray()
    async for chunk in chunks:
        unfinished += chunk.replace(b"\r", b"")
        if b"\n" in chunk:
            *events, unfinished = unfinished.split(b"\n\n")
            for data in filter(None, map(_data, events)):
                yield data
    if data := _data(unfinished):
        yield data


def _data(event: bytearray) -> str:
    lines = event.decode("utf-8-sig", errors="replace").split("\n")
    data = "\n".join(line.removeprefix("data:") for line in lines if line.startswith("data:")).strip()
    return "" if data == "[DONE]" else data
