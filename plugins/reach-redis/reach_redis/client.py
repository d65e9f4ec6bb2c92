"""Sends commands and scripts to Redis, and turns redis-py's errors into the store's.

Every command that the store sends is safe to send twice. So when a connection turns out to be closed, the command is
sent once more after connecting again. Any other fault is raised at once, and the core decides when to try again.
"""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import hiredis
import redis
from redis.asyncio import Connection
from redis.asyncio.client import PubSub
from redis.asyncio.sentinel import MasterNotFoundError
from redis.exceptions import NoScriptError

from reach_core import StoreUnavailable, UsageError
from reach_redis.endpoint import Endpoint
from reach_redis.pools import Pools
from reach_redis.scripts import Script

Argument = bytes | str | int | float

_MAX_COMMANDS_AT_ONCE = 8
_FAULTS = (redis.RedisError, OSError)


class Client:
    """Raises `StoreUnavailable`, with redis-py's error as its cause, for whatever goes wrong with Redis."""

    def __init__(self, endpoint: Endpoint, prefix: str) -> None:
        self._endpoint = endpoint
        self._prefix = prefix
        self._timeout = endpoint.timeout
        self._pools = Pools(endpoint)
        self._blocking = redis.Redis(connection_pool=self._pools.for_threads)
        self._slots = asyncio.Semaphore(_MAX_COMMANDS_AT_ONCE)
        self._spare: Connection | None = None
        """Kept out of the pool between commands: taking and returning one adds a fifth to a small command's CPU."""
        self._closed = False
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the client."""
        return os.getpid() != self._pid

    def open(self) -> None:
        self._closed = False
        self._pid = os.getpid()

    async def close(self) -> None:
        """Disconnect. A command that is under way disconnects when it ends."""
        self._closed = True
        await self._release_spare()
        with suppress(*_FAULTS):
            await self._pools.disconnect()

    async def call(self, *command: Argument) -> Any:
        self._refuse_if_inherited()
        try:
            async with asyncio.timeout(self._timeout), self._slots:
                return await self._call_on_any_connection(command)
        except _FAULTS as error:
            if not isinstance(error, NoScriptError):
                await self._disconnect_idle()
            raise self._explain(error) from error
        finally:
            if self._closed:
                await self.close()

    async def run(self, script: Script, *arguments: Argument) -> Any:
        try:
            return await self.call("EVALSHA", script.digest, 1, self._prefix, *arguments)
        except StoreUnavailable as error:
            if not isinstance(error.__cause__, NoScriptError):
                raise
        return await self.call("EVAL", script.source, 1, self._prefix, *arguments)

    def call_blocking(self, *command: Argument) -> Any:
        """Works from any thread, and in a forked child."""
        if self.is_inherited:
            return self._call_from_child(command)
        try:
            return self._blocking.execute_command(*command)  # type: ignore[no-untyped-call]
        except _FAULTS as error:
            self._pools.for_threads.disconnect(inuse_connections=False)  # as in `_disconnect_idle`
            raise self._explain(error) from error
        finally:
            if self._closed:
                self._pools.disconnect_blocking()

    def run_blocking(self, script: Script, *arguments: Argument) -> Any:
        return self.call_blocking("EVAL", script.source, 1, self._prefix, *arguments)

    async def listen(self, *channels: str) -> AsyncGenerator[bytes | None, None]:
        """Yield `None` once subscribed to all the channels, then each message."""
        self._refuse_if_inherited()
        try:
            async with PubSub(self._pools.for_loop) as subscription:
                async with asyncio.timeout(self._timeout):
                    await subscription.subscribe(*channels)
                while True:
                    match await self._next_event(subscription):
                        case [b"message", _, message]:
                            yield message
                        case [b"subscribe", _, subscribed] if subscribed == len(channels):
                            yield None
        except _FAULTS as error:
            raise self._explain(error) from error

    async def _next_event(self, subscription: PubSub) -> Any:
        """A quiet channel and a dead server look the same, so after half the timeout the server must answer a ping."""
        if event := await subscription.parse_response(block=False, timeout=self._timeout / 2):
            return event
        async with asyncio.timeout(self._timeout / 2):
            await subscription.ping()
            return await subscription.parse_response()

    async def _call_on_any_connection(self, command: tuple[Argument, ...]) -> Any:
        pool = self._pools.for_loop
        spare, self._spare = self._spare, None
        connection = spare or await pool.get_connection()  # type: ignore[no-untyped-call]
        try:
            return await _send(connection, command)
        except redis.ConnectionError:
            await connection.disconnect(nowait=True)
            await connection.connect()
            return await _send(connection, command)
        finally:
            if self._spare is None and connection.is_connected:
                self._spare = connection
            else:
                await pool.release(connection)

    def _call_from_child(self, command: tuple[Argument, ...]) -> Any:
        """The inherited pool is of no use: one of the parent's threads may have held its locks during the fork."""
        client = Client(self._endpoint, self._prefix)
        try:
            return client.call_blocking(*command)
        finally:
            client._pools.disconnect_blocking()

    async def _release_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            await self._pools.for_loop.release(spare)

    async def _disconnect_idle(self) -> None:
        """After one connection has failed, the others may also lead to a server that is gone or no longer master."""
        await self._release_spare()
        with suppress(*_FAULTS):
            await self._pools.for_loop.disconnect(inuse_connections=False)

    def _refuse_if_inherited(self) -> None:
        """A child's batches would carry its parent's name and numbers, and Redis would take them for repeats."""
        if self.is_inherited:
            raise UsageError("this Reach was opened before the process forked; open a new one in the child")

    def _explain(self, error: Exception) -> StoreUnavailable:
        where = f"Redis at {self._endpoint.location}"
        if "maxmemory" in str(error):  # inside a script, Redis 6.2 gives this error no code
            return StoreUnavailable(f"{where} is full and wrote nothing: raise its maxmemory, or free some memory")
        if isinstance(error, TimeoutError | redis.TimeoutError):
            return StoreUnavailable(f"{where} did not answer within {self._timeout:g} s")
        if isinstance(error, redis.ResponseError | redis.AuthenticationError):
            return StoreUnavailable(f"{where} refused: {error}")
        if isinstance(error, MasterNotFoundError | redis.sentinel.MasterNotFoundError):
            # redis-py lists each Sentinel with all its options, then " - " and its error. The last error is enough.
            last_error = str(error).rpartition(" - ")[2]
            return StoreUnavailable(f"cannot reach {where}: no Sentinel names a working master: {last_error}")
        return StoreUnavailable(f"cannot reach {where}: {error}")


async def _send(connection: Connection, command: tuple[Argument, ...]) -> Any:
    """If this is cut short, redis-py closes the connection, so the reply can never go to a later command."""
    await connection.send_packed_command(hiredis.pack_command(command), check_health=False)  # type: ignore[arg-type]
    return await connection.read_response()
