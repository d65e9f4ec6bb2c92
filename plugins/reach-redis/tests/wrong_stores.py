"""Stores with one deliberate mistake each, under the contract. `test_wrong_stores.py` runs these tests."""

import time

import pytest
from msgspec.structs import replace
from reach_redis.store import RedisStore

from reach_core import Config
from reach_core.storage import LEASE, Add, AtMost, Dequeue, Equals, Put, Reached, When
from reach_core.testing import StoreContract


def holds(guard, record):
    match guard:
        case Equals(_, field, value):
            return record.get(field) == value
        case AtMost(_, field, limit):
            return int(record.get(field, 0)) <= limit
        case Reached(_, field, goal):
            return goal in record and int(record.get(field, 0)) >= int(record[goal])


class WritesLater(RedisStore):
    """Checks guards on a snapshot, and writes afterwards without them."""

    async def exchange(self, batch):
        refused, changes = {}, []
        for position, change in enumerate(batch.changes):
            for number, guard in enumerate(change.guards):
                if not holds(guard, await self.snapshot(guard.key)):
                    refused.setdefault(position, number)
            if position not in refused:
                changes.append(replace(change, guards=[]))
        return replace(await super().exchange(replace(batch, changes=changes)), refused=refused)

    async def snapshot(self, key):
        return (await self.read([key]))[0]


class SnapshotIsolation(RedisStore):
    """Applies guards and writes atomically, but decides each `When` from a snapshot and the change's own writes."""

    async def exchange(self, batch):
        changes = [replace(change, operations=await self.decide(change.operations)) for change in batch.changes]
        return await super().exchange(replace(batch, changes=changes))

    async def decide(self, operations):
        if not operations or not isinstance(operations[-1], When):
            return operations
        *earlier, when = operations
        record = await self.snapshot(when.guards[0].key)
        for operation in earlier:
            match operation:
                case Put(_, fields):
                    record |= fields
                case Add(_, amounts):
                    record |= {field: b"%d" % (int(record.get(field, 0)) + n) for field, n in amounts.items()}
                case Dequeue():
                    record.pop(LEASE, None)
        if all(holds(guard, record) for guard in when.guards):
            return [*earlier, *when.operations]
        return earlier

    async def snapshot(self, key):
        return (await self.read([key]))[0]


class BlockingSnapshotIsolation(SnapshotIsolation):
    """The same mistake in a store that never awaits, so that it shows only between threads or processes."""

    async def snapshot(self, key):
        record = {field: self.peek(key, field) for field in ("ended", "wake_after", LEASE)}
        time.sleep(0.002)
        return {field: value for field, value in record.items() if value is not None}

    async def open(self):
        await super().open()

        async def run(script, *arguments):
            return self._client.run_blocking(script, *arguments)

        self._client.run = run


class NeverSaysForgot(RedisStore):
    """Loses writes as any Redis can, and keeps quiet about it."""

    async def exchange(self, batch):
        return replace(await super().exchange(batch), forgot=False)


class AlwaysSaysForgot(RedisStore):
    async def exchange(self, batch):
        return replace(await super().exchange(batch), forgot=True)


class CountsInMemory(RedisStore):
    """Looks for gaps in the numbers that this instance has sent, where a loss on the server leaves none."""

    last_number = 0
    forgot = False

    async def exchange(self, batch):
        if batch.number > self.last_number:
            self.forgot = batch.number > self.last_number + 1
            self.last_number = batch.number
        return replace(await super().exchange(batch), forgot=self.forgot)


WRONG = [WritesLater, SnapshotIsolation, BlockingSnapshotIsolation, NeverSaysForgot, AlwaysSaysForgot, CountsInMemory]


class TestWrongStore(StoreContract):
    @pytest.fixture(params=WRONG)
    def make_store(self, request, redis_server):
        with redis_server.admin() as admin:
            admin.flushall()
        return lambda: request.param(redis_server.url, Config())
