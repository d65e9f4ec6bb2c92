"""Commands and scripts over redis-py's bare connections, whose client and pool would double a round trip's cost.

Everything the store sends is safe to send twice. So a connection that went stale while it was idle is replaced
unnoticed; any other fault is raised at once, for the core to retry.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import hiredis
import redis
from redis.asyncio import Connection
from redis.exceptions import NoScriptError

from reach_core import StoreUnavailable
from reach_redis.endpoint import Endpoint
from reach_redis.scripts import Script

Argument = bytes | str | int | float

_MOST_CONNECTIONS = 8
_FAULTS = (redis.RedisError, OSError)


class Client:
    """Raises `StoreUnavailable`, with redis-py's error as its cause, for whatever goes wrong."""

    def __init__(self, endpoint: Endpoint, prefix: str, timeout: float) -> None:
        self._endpoint = endpoint
        self._prefix = prefix
        self._timeout = timeout
        self._turns = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._idle: list[Connection] = []
        self._idle_blocking: deque[redis.Connection] = deque()
        self._closed = False

    async def call(self, *command: Argument) -> Any:
        try:
            async with asyncio.timeout(self._timeout), self._turns:
                if self._idle:
                    with suppress(redis.ConnectionError):
                        return await self._send(self._idle.pop(), command)
                return await self._send(await self._connect(), command)
        except _FAULTS as error:
            if not isinstance(error, NoScriptError):
                await self._disconnect()  # the others may lead to a server that is gone, or is master no longer
            raise self._explain(error) from error

    async def run(self, script: Script, *arguments: Argument) -> Any:
        try:
            return await self.call("EVALSHA", script.digest, 1, self._prefix, *arguments)
        except StoreUnavailable as error:
            if not isinstance(error.__cause__, NoScriptError):
                raise
        return await self.call("EVAL", script.source, 1, self._prefix, *arguments)

    def call_blocking(self, *command: Argument) -> Any:
        """Works from any thread."""
        try:
            with suppress(IndexError, redis.ConnectionError):
                return self._send_blocking(self._idle_blocking.pop(), command)
            return self._send_blocking(self._endpoint.blocking_connection(), command)
        except _FAULTS as error:
            raise self._explain(error) from error

    def run_blocking(self, script: Script, *arguments: Argument) -> Any:
        return self.call_blocking("EVAL", script.source, 1, self._prefix, *arguments)

    async def listen(self, *channels: str) -> AsyncGenerator[bytes | None, None]:
        """Yield `None` once subscribed, then each message. A silent connection is pinged, and has to answer."""
        connection = None
        try:
            async with asyncio.timeout(self._timeout):
                connection = await self._connect()
                await connection.send_command("SUBSCRIBE", *channels)
                await connection.read_response()
            yield None
            pinged = False
            while True:
                reply = await connection.read_response(timeout=self._timeout / 2)
                if reply is None and pinged:
                    raise TimeoutError
                if pinged := reply is None:
                    await connection.send_command("PING")
                elif reply[0] == b"message":
                    yield reply[2]
        except _FAULTS as error:
            raise self._explain(error) from error
        finally:
            if connection:
                await connection.disconnect(nowait=True)

    def open(self) -> None:
        self._closed = False

    async def close(self) -> None:
        """Disconnect. A command that is under way disconnects when it ends."""
        self._closed = True
        await self._disconnect()

    async def _connect(self) -> Connection:
        make = self._endpoint.connection
        connection = await asyncio.to_thread(make) if self._endpoint.has_sentinels else make()
        await connection.connect()  # type: ignore[no-untyped-call]
        return connection

    async def _send(self, connection: Connection, command: tuple[Argument, ...]) -> Any:
        keep = False
        try:
            packed = hiredis.pack_command(command)  # type: ignore[arg-type]
            await connection.send_packed_command(packed, check_health=False)
            reply = await connection.read_response()
            keep = not self._closed
            return reply
        except NoScriptError:
            keep = not self._closed
            raise
        finally:
            if keep:
                self._idle.append(connection)
            else:
                await connection.disconnect(nowait=True)

    def _send_blocking(self, connection: redis.Connection, command: tuple[Argument, ...]) -> Any:
        keep = False
        try:
            connection.send_command(*command)  # type: ignore[no-untyped-call]
            reply = connection.read_response()
            keep = not self._closed
            return reply
        finally:
            if keep:
                self._idle_blocking.append(connection)
            else:
                connection.disconnect()  # type: ignore[no-untyped-call]

    async def _disconnect(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)
        with suppress(IndexError):  # another thread may take the last one
            while True:
                self._idle_blocking.pop().disconnect()  # type: ignore[no-untyped-call]

    def _explain(self, error: Exception) -> StoreUnavailable:
        where = f"Redis at {self._endpoint.location}"
        if "maxmemory" in str(error):  # inside a script, Redis 6.2 gives this error no code
            return StoreUnavailable(f"{where} is full and wrote nothing: raise its maxmemory, or free some memory")
        if isinstance(error, TimeoutError | redis.TimeoutError):
            return StoreUnavailable(f"{where} did not answer within {self._timeout:g} s")
        if isinstance(error, redis.ResponseError | redis.AuthenticationError):
            return StoreUnavailable(f"{where} refused: {error}")
        return StoreUnavailable(f"cannot reach {where}: {error}")
