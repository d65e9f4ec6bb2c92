"""The store. Its logic runs in Redis, in the scripts under `lua/`; this module sends them and types their replies."""

import logging
import secrets
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress

import redis
from msgspec.structs import astuple

from reach_core import Config, ConfigError, StoreUnavailable
from reach_core.storage import EVERYTHING, FORMAT, Batch, Claim, Health, QueueStatus, Reply, Store
from reach_redis import scripts
from reach_redis.client import Client
from reach_redis.endpoint import Endpoint
from reach_redis.health import ServerInfo, describe
from reach_redis.layout import Layout
from reach_redis.settings import RedisSettings

_log = logging.getLogger("reach")

_KEYS_PER_READ = 500
_UPKEEP_EVERY = 1
_RECEIPT_AGE = 86_400
_SCAN_START = b"0"  # the cursor with which a Redis scan starts, and which it returns when it is done


class RedisStore(Store):
    """Records are hashes, indexes are sorted sets, and queues are streams with one consumer group."""

    hint_bytes = 4096

    def __init__(self, url: str, config: Config) -> None:
        self._settings = config.section("redis", RedisSettings)
        endpoint = Endpoint(url, self._settings, config.root)
        self._location = endpoint.location
        self._layout = Layout(config.namespace, endpoint.database)
        self._client = Client(endpoint, self._layout.prefix)
        self._name = secrets.token_hex(8)
        """Marks the hints that this instance sends, so that it can skip them when they come back."""
        self._owner: str | None = None
        self._next_upkeep = 0.0
        self._receipt_cursor = _SCAN_START

    async def open(self) -> None:
        self._client.open()
        try:
            await self._check_server()
        except BaseException as error:
            await self._client.close()
            if isinstance(error.__cause__, redis.AuthenticationError | redis.exceptions.NoPermissionError):
                raise ConfigError(str(error)) from error.__cause__
            raise

    async def close(self) -> None:
        if self._client.is_inherited:
            return  # the owner and the connections are the parent process's, which may still be using them
        owner, self._owner = self._owner, None
        try:
            if owner:
                with suppress(StoreUnavailable):
                    await self._client.run(scripts.LEAVE, owner)
        finally:
            await self._client.close()

    async def exchange(self, batch: Batch) -> Reply:
        self._owner = batch.owner
        now, refused, claims, drained, filled, next_due, forgot = await self._client.run(
            scripts.EXCHANGE, scripts.pack(astuple(batch)), self._layout.channel, self._name
        )
        return Reply(
            now=float(now),
            refused=dict(zip(refused[::2], refused[1::2], strict=True)),
            claims=[Claim(queue.decode(), key.decode(), _by_name(record)) for queue, key, record in claims],
            drained=[queue.decode() for queue in drained],
            filled=[queue.decode() for queue in filled],
            next_due=float(next_due) if next_due else None,
            forgot=bool(forgot),
        )

    async def read(self, keys: Sequence[str], fields: Sequence[str] = ()) -> list[dict[str, bytes]]:
        rows = []
        for start in range(0, len(keys), _KEYS_PER_READ):
            rows += await self._client.run(scripts.READ, scripts.pack((keys[start : start + _KEYS_PER_READ], fields)))
        if not fields:
            return [_by_name(row) for row in rows]
        return [{field: value for field, value in zip(fields, row, strict=True) if value is not None} for row in rows]

    async def pick(self, pairs: Sequence[tuple[str, str]]) -> list[bytes | None]:
        if len(pairs) == 1:  # often one large result, which a script would copy twice more than HGET does
            return [await self._client.call("HGET", self._layout.record(pairs[0][0]), pairs[0][1])]
        values = []
        for start in range(0, len(pairs), _KEYS_PER_READ):
            values += await self._client.run(scripts.PICK, scripts.pack(pairs[start : start + _KEYS_PER_READ]))
        return values

    async def scan(
        self, index: str, *, after: str = "", before: str = "~", limit: int, reverse: bool = False
    ) -> list[str]:
        low, high = f"({after}", f"({before}"  # "(" leaves the bound itself out
        bounds = (high, low, "BYLEX", "REV") if reverse else (low, high, "BYLEX")
        members = await self._client.call("ZRANGE", self._layout.index(index), *bounds, "LIMIT", 0, limit)
        return [member.decode() for member in members]

    async def queues(self) -> list[QueueStatus]:
        return [
            QueueStatus(name.decode(), ready, held, _time_of(first) if first else None)
            for name, ready, held, first in sorted(await self._client.run(scripts.QUEUES))
        ]

    async def held(self) -> list[str]:
        return [key.decode() for key in await self._client.run(scripts.HELD)]

    async def abandoned(self, limit: int) -> dict[str, bytes]:
        if time.monotonic() >= self._next_upkeep:
            await self._drop_old_receipts()
            await self._repair_queues()
            self._next_upkeep = time.monotonic() + _UPKEEP_EVERY
        return _by_name(await self._client.run(scripts.ABANDONED, limit))

    async def hints(self) -> AsyncGenerator[list[str], None]:
        channel = self._layout.channel
        # Nothing is sent on the second channel. It lets `exchange.lua` see whether the only listener is the sender.
        async with aclosing(self._client.listen(channel, f"{channel}:{self._name}")) as messages:
            async for message in messages:
                if message is None:
                    yield [EVERYTHING]
                    continue
                sender, *topics = message.decode().split(" ")
                if sender != self._name:
                    yield topics

    def renew(self, owner: str, lease: float) -> None:
        self._owner = owner
        self._client.run_blocking(scripts.RENEW, owner, lease)

    def peek(self, key: str, field: str) -> bytes | None:
        value: bytes | None = self._client.call_blocking("HGET", self._layout.record(key), field)
        return value

    async def health(self) -> Health:
        return await describe(self._client, self._location)

    async def _check_server(self) -> None:
        info = await ServerInfo.fetch(self._client, self._location)
        info.check_supported()
        if not self._settings.allow_data_loss:
            await self._check_durability(info)
        if (found := int(await self._client.call("GET", self._layout.format) or 0)) > FORMAT:
            raise ConfigError(
                f"the data at {self._location} has format {found}, and this release reads up to {FORMAT}: "
                "upgrade reach-core and reach-redis"
            )

    async def _check_durability(self, info: ServerInfo) -> None:
        """Refuse a server that is set up to lose tasks, but not one whose replica is only away, as after a failover.

        Redis soon forgets that it had a replica, so that is also noted in a key, which the replica gets too.
        """
        noted = await self._client.call("GET", self._layout.replicated) is not None
        info.check_durable(expects_replica=noted or info.replicated_recently)
        if info.has_replica and not noted:
            with suppress(StoreUnavailable):  # Redis may be full; the next process to open it tries again
                await self._client.call("SET", self._layout.replicated, 1)
        for risk in info.risks():
            _log.warning("Redis at %s can lose tasks until its replica is back: %s", self._location, risk)

    async def _drop_old_receipts(self) -> None:
        self._receipt_cursor = await self._client.run(scripts.DROP_RECEIPTS, self._receipt_cursor, _RECEIPT_AGE)

    async def _repair_queues(self) -> None:
        """Restore whatever someone else has deleted from the streams."""
        if not (damaged := await self._client.run(scripts.FIND_DAMAGE)):
            return
        cursor = _SCAN_START
        while True:
            cursor = await self._client.run(scripts.REPAIR, cursor, self._layout.channel, *damaged)
            if cursor == _SCAN_START:
                return


def _by_name(flat: list[bytes]) -> dict[str, bytes]:
    """Turn `[name, value, name, value, ...]` into a dict."""
    return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))


def _time_of(entry_id: bytes) -> float:
    """When a stream entry was added. Its id is `<milliseconds since the epoch>-<sequence number>`."""
    return int(entry_id.partition(b"-")[0]) / 1000
