"""The store. Its logic runs in Redis, in the scripts under `lua/`; this module sends them and types their replies."""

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

_KEYS_PER_READ = 500
_UPKEEP_EVERY = 1
_RECEIPT_AGE = 86_400


class RedisStore(Store):
    """Records are hashes, indexes are sorted sets, and queues are streams with one consumer group."""

    def __init__(self, url: str, config: Config) -> None:
        self._settings = config.section("redis", RedisSettings)
        endpoint = Endpoint(url, self._settings, config.root)
        self._location = endpoint.location
        self._layout = Layout(config.namespace, endpoint.database)
        self._client = Client(endpoint, self._layout.prefix, self._settings.timeout)
        self._name = secrets.token_hex(8)
        self._owner: str | None = None
        self._next_upkeep = 0.0
        self._receipt_cursor = b"0"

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
        if len(pairs) == 1:  # a lone result, perhaps large: Lua would copy it twice more
            return [await self._client.call("HGET", self._layout.record(pairs[0][0]), pairs[0][1])]
        values = []
        for start in range(0, len(pairs), _KEYS_PER_READ):
            values += await self._client.run(scripts.PICK, scripts.pack(pairs[start : start + _KEYS_PER_READ]))
        return values

    async def scan(
        self, index: str, *, after: str = "", before: str = "~", limit: int, reverse: bool = False
    ) -> list[str]:
        bounds = (f"({before}", f"({after}", "BYLEX", "REV") if reverse else (f"({after}", f"({before}", "BYLEX")
        members = await self._client.call("ZRANGE", self._layout.index(index), *bounds, "LIMIT", 0, limit)
        return [member.decode() for member in members]

    async def queues(self) -> list[QueueStatus]:
        return [
            QueueStatus(name.decode(), ready, held, int(first.partition(b"-")[0]) / 1000 if first else None)
            for name, ready, held, first in sorted(await self._client.run(scripts.QUEUES))
        ]

    async def abandoned(self, limit: int) -> dict[str, bytes]:
        if time.monotonic() >= self._next_upkeep:
            await self._keep_up()
            self._next_upkeep = time.monotonic() + _UPKEEP_EVERY
        return _by_name(await self._client.run(scripts.ABANDONED, limit))

    async def hints(self) -> AsyncGenerator[list[str], None]:
        channel, own = self._layout.channel, self._name.encode()
        async with aclosing(self._client.listen(channel, f"{channel}:{self._name}")) as messages:
            async for message in messages:
                if message is None:
                    yield [EVERYTHING]
                elif not message.startswith(own):
                    yield message.decode().split(" ")[1:]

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
        info.check(allow_data_loss=self._settings.allow_data_loss)
        if (found := int(await self._client.call("GET", self._layout.format) or 0)) > FORMAT:
            raise ConfigError(
                f"the data at {self._location} has format {found}, and this release reads up to {FORMAT}: "
                "upgrade reach-core and reach-redis"
            )

    async def _keep_up(self) -> None:
        self._receipt_cursor, damaged = await self._client.run(scripts.UPKEEP, self._receipt_cursor, _RECEIPT_AGE)
        cursor = None
        while damaged and cursor != b"0":
            cursor = await self._client.run(scripts.REPAIR, cursor or 0, self._layout.channel, *damaged)


def _by_name(flat: list[bytes]) -> dict[str, bytes]:
    return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))
