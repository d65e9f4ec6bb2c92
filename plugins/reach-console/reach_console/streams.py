"""A task's stream as server-sent events.

Once a response has begun, it cannot report an error. It just ends, and the reader's next request is told what is wrong.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Header, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from msgspec import json
from starlette.types import Receive, Scope, Send

from reach_console.site import Site
from reach_core import ReachError, StreamEvent

_BEGINS_WITHIN = 0.2
_PING_EVERY = 15
_MOST_UNSENT = 200


async def _position(after: str = "", last_event_id: Annotated[str, Header()] = "") -> str | None:
    """A browser that reconnects sends the header, along with the URL that it began with."""
    return last_event_id or after or None


Position = Annotated[str | None, Depends(_position)]


async def follow(site: Site, task_id: str, after: str | None) -> Response:
    task = site.reach.task(task_id)
    has_ended = (await task.status()).ended_at is not None
    response = _EventStream(task.stream(after=after), site.stopping)
    await response.wait(None if has_ended else _BEGINS_WITHIN)
    if response.is_over:
        response.reading.result()  # raises what went wrong, while there can still be a status for it
        return Response(status_code=204)  # the reader has had `end`, and this tells a browser not to come back
    return response


class _EventStream(StreamingResponse):
    """Reads ahead of what it sends, so that events which are already stored go out many to a write."""

    media_type = "text/event-stream"

    def __init__(self, events: AsyncIterator[StreamEvent], stopping: asyncio.Future[None]) -> None:
        super().__init__(self._chunks(), headers={"X-Accel-Buffering": "no"})  # or nginx would hold events back
        self._stopping = stopping
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue(_MOST_UNSENT)
        self._arrival: asyncio.Future[None] = asyncio.Future()
        self.reading = asyncio.create_task(self._read(events))

    @property
    def is_over(self) -> bool:
        return self.reading.done() and self._unsent.empty()

    async def wait(self, timeout: float | None) -> None:
        """Until there is an event to send, the stream is over, or the server stops."""
        if self._unsent.empty():
            self._arrival = asyncio.Future()
            causes = [self._arrival, self.reading, self._stopping]
            await asyncio.wait(causes, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.reading.cancel()

    async def _read(self, events: AsyncIterator[StreamEvent]) -> None:
        async for event in events:
            data = json.encode(event).decode()
            await self._unsent.put(format_sse_event(id=event.id, event=event.kind, data_str=data))
            if not self._arrival.done():
                self._arrival.set_result(None)

    async def _chunks(self) -> AsyncIterator[bytes]:
        while not self._stopping.done():
            await self.wait(_PING_EVERY)
            if self.is_over:
                with suppress(ReachError):
                    self.reading.result()
                return
            yield b"".join(self._unsent.get_nowait() for _ in range(self._unsent.qsize())) or KEEPALIVE_COMMENT
