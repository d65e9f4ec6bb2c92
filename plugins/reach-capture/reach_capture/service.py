"""What the captured requests of one worker share."""

from __future__ import annotations

import asyncio
import os
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from httpx2 import AsyncClient

    from reach_capture.repeats import Beginnings
    from reach_core import Context


class Capture:
    def __init__(self) -> None:
        self.process_id = os.getpid()
        self.refuse_stream_options: set[str] = set()
        """The URLs whose servers have turned down a request for a stream's usage."""
        self.beginnings: WeakKeyDictionary[Context, Beginnings] = WeakKeyDictionary()
        self._clients: dict[str | None, AsyncClient] = {}
        self._opening = asyncio.Lock()

    async def client(self, proxy: str | None) -> AsyncClient:
        """The client that passes on the requests of commands."""
        async with self._opening:
            if proxy not in self._clients:
                self._clients[proxy] = await asyncio.to_thread(_connect, proxy)  # loading certificates is slow
        return self._clients[proxy]

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


def _connect(proxy: str | None) -> AsyncClient:
    from httpx2 import AsyncClient, AsyncHTTPTransport, Limits

    transport = AsyncHTTPTransport(proxy=proxy, limits=Limits(max_connections=None, max_keepalive_connections=20))
    return AsyncClient(transport=transport, timeout=None)  # a command keeps its own time, and hangs up
