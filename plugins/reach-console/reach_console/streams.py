"""A task's stream as server-sent events.

Once a response has begun, it cannot report an error. It just ends, and the reader's next request is told what is wrong.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Header, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from msgspec import json
from starlette.types import Receive, Scope, Send

from reach_console.site import Site
from reach_core import ReachError, StreamEvent

_BEGINS_WITHIN = 0.2
_PING_EVERY = 15


async def _position(after: str = "", last_event_id: Annotated[str, Header()] = "") -> str | None:
    """A browser that reconnects sends the header, along with the URL that it began with."""
    return last_event_id or after or None


Position = Annotated[str | None, Depends(_position)]


async def follow(site: Site, task_id: str, after: str | None) -> Response:
    task = site.reach.task(task_id)
    has_ended = (await task.status()).ended_at is not None
    response = _EventStream(task.stream(after=after), site.stopping)
    await asyncio.wait([response.coming], timeout=None if has_ended else _BEGINS_WITHIN)
    if response.coming.done() and not response.coming.result():
        return Response(status_code=204)  # the reader has had `end`, and this tells a browser not to come back
    return response


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, events: AsyncIterator[StreamEvent], stopping: asyncio.Future[None]) -> None:
        super().__init__(self._chunks(), headers={"X-Accel-Buffering": "no"})  # or nginx would hold events back
        self._events = events
        self._stopping = stopping
        self.coming = asyncio.create_task(self._read())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.coming.cancel()

    async def _read(self) -> StreamEvent | None:
        return await anext(self._events, None)

    async def _chunks(self) -> AsyncIterator[bytes]:
        while not self._stopping.done():
            either: list[asyncio.Future[Any]] = [self.coming, self._stopping]
            await asyncio.wait(either, timeout=_PING_EVERY, return_when=asyncio.FIRST_COMPLETED)
            if not self.coming.done():
                yield KEEPALIVE_COMMENT
            elif isinstance(self.coming.exception(), ReachError) or not (event := self.coming.result()):
                return
            else:
                yield format_sse_event(id=event.id, event=event.kind, data_str=json.encode(event).decode())
                self.coming = asyncio.create_task(self._read())
