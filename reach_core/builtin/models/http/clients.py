"""The HTTP clients of one adapter.

An SDK's connection pool looks at all its connections for every request, which is slow with thousands in flight. So an
adapter has many small clients instead of a large one.
"""

import asyncio
from collections.abc import Callable
from typing import Any

_REQUESTS_PER_CLIENT = 16
_CLIENTS_KEPT = 8


class Clients:
    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._in_flight: dict[Any, int] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._in_flight)

    async def open(self) -> None:
        """Make the first client in a thread, since that imports the SDK, which takes too long for the event loop."""
        self._in_flight[await asyncio.to_thread(self._connect)] = 0

    def take(self) -> Any:
        """A client with room for one more request. `give_back` it when that has ended."""
        client = next((client for client, count in self._in_flight.items() if count < _REQUESTS_PER_CLIENT), None)
        client = client or self._connect()
        self._in_flight[client] = self._in_flight.get(client, 0) + 1
        return client

    async def give_back(self, client: Any) -> None:
        if client not in self._in_flight:  # it has been closed meanwhile
            return
        self._in_flight[client] -= 1
        if not self._in_flight[client] and len(self._in_flight) > _CLIENTS_KEPT:
            del self._in_flight[client]
            await client.close()

    async def close(self) -> None:
        while self._in_flight:
            client, _ = self._in_flight.popitem()
            await client.close()
