"""Builds redis-py's connection pools for an endpoint, which find the master through its Sentinels if it has any."""

import asyncio

# `socket` imports this at its first look-up of a host, which would be in the thread that renews leases. A fork during
# that import would leave the child waiting for the import's lock for ever.
import encodings.idna  # noqa: F401
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.sentinel
import redis.sentinel

from reach_redis.endpoint import Endpoint
from reach_redis.forks import keep_from_children

_CONNECTION_CLASSES = {"redis": "Connection", "rediss": "SSLConnection", "unix": "UnixDomainSocketConnection"}
_NO_LIMIT = 2**31


class Pools:
    """One pool for the event loop and one for threads. Neither connects until it is used, and neither retries."""

    def __init__(self, endpoint: Endpoint) -> None:
        # Commands on the loop get one deadline for all their steps from `Client`, so their sockets need none.
        for_loop: dict[str, Any] = endpoint.options | {"socket_timeout": None, "redis_connect_func": _on_connect}
        for_threads: dict[str, Any] = endpoint.options | {
            "socket_timeout": endpoint.timeout,
            "redis_connect_func": _on_blocking_connect,
            "max_connections": _NO_LIMIT,  # a thread uses one at a time
        }
        self._sentinels = redis.asyncio.Sentinel(
            endpoint.sentinels, sentinel_kwargs=endpoint.sentinel_options | {"redis_connect_func": _log_in}
        )
        self._blocking_sentinels = redis.Sentinel(endpoint.sentinels, sentinel_kwargs=endpoint.sentinel_options)

        self.for_loop: redis.asyncio.ConnectionPool
        self.for_threads: redis.ConnectionPool
        if endpoint.sentinels:
            name, tls = endpoint.master_name, endpoint.scheme == "rediss"
            self.for_loop = redis.asyncio.SentinelConnectionPool(name, self._sentinels, ssl=tls, **for_loop)  # type: ignore[no-untyped-call]
            self.for_threads = redis.SentinelConnectionPool(name, self._blocking_sentinels, ssl=tls, **for_threads)  # type: ignore[no-untyped-call]
        else:
            class_name = _CONNECTION_CLASSES[endpoint.scheme]
            self.for_loop = redis.asyncio.ConnectionPool(getattr(redis.asyncio, class_name), **for_loop)
            self.for_threads = redis.ConnectionPool(getattr(redis, class_name), **for_threads)

    async def disconnect(self) -> None:
        """Close every connection that is not in use. The pools connect again if they are used again."""
        self.disconnect_blocking()
        try:
            await self.for_loop.disconnect(inuse_connections=False)
        finally:
            await self._sentinels.aclose()

    def disconnect_blocking(self) -> None:
        """The same for the threads' connections alone. Works without the event loop."""
        self.for_threads.disconnect(inuse_connections=False)
        self._blocking_sentinels.close()


async def _log_in(connection: redis.asyncio.Connection) -> None:
    keep_from_children(connection)
    await connection.on_connect()


async def _on_connect(connection: redis.asyncio.Connection) -> None:
    # A subscription that is cut connects again by itself, outside any deadline of `Client`.
    async with asyncio.timeout(connection.socket_connect_timeout):
        await _log_in(connection)
        await connection.send_command("INFO", "replication")
        _require_master(await connection.read_response())


def _on_blocking_connect(connection: redis.Connection) -> None:
    connection.on_connect()  # type: ignore[no-untyped-call]
    connection.send_command("INFO", "replication")  # type: ignore[no-untyped-call]
    _require_master(connection.read_response())


def _require_master(replication_info: Any) -> None:
    """Around a failover, a Sentinel or a DNS name can still point to the old master, whose data may be behind.

    `ROLE` would tell the same, but ACLs count it as a dangerous command.
    """
    if b"role:master" not in replication_info.splitlines():
        raise redis.ConnectionError("that server is a replica, not the master")
