"""Random histories give the same answers from each store as from a model that is plain enough to trust."""

import asyncio
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reach_redis.store import RedisStore

from reach_core import Config
from reach_core.builtin.sqlite.store import SQLiteStore
from reach_core.storage import (
    LEASE,
    Add,
    Append,
    AtMost,
    Batch,
    Change,
    Claim,
    Delete,
    Dequeue,
    Enqueue,
    Equals,
    Index,
    Put,
    Reached,
    Unindex,
    Want,
    When,
)
from tests.support.redis_server import RedisServer

KEYS, QUEUES, INDEXES, OWNERS = ["a", "b", "c", "键"], ["q", "r"], ["i", "j"], ["ann", "bob"]
PAST, FUTURE, HOUR = 1.0, 2.0**32, 3600


class Model:
    def __init__(self):
        self.records = defaultdict(dict)
        self.indexes = defaultdict(set)
        self.ready, self.held, self.delayed = {}, {}, {}  # by key; `ready` is in order of arrival
        self.expired = set()

    def holds(self, guard):
        record = self.records[guard.key]
        match guard:
            case Equals():
                return record.get(guard.field) == guard.value
            case AtMost():
                return int(record.get(guard.field, 0)) <= guard.limit
            case Reached():
                return guard.goal in record and int(record.get(guard.field, 0)) >= int(record[guard.goal])

    def apply(self, change):
        for position, guard in enumerate(change.guards):
            if not self.holds(guard):
                return position
        for operation in change.operations:
            self.perform(operation)
        return None

    def perform(self, operation):
        match operation:
            case Put(key, fields):
                self.records[key].update(fields)
            case Delete(key, fields):
                self.records[key] = {f: v for f, v in self.records[key].items() if fields and f not in fields}
            case Add(key, amounts):
                for field, amount in amounts.items():
                    self.records[key][field] = b"%d" % (int(self.records[key].get(field, 0)) + amount)
            case Append(key, field, value):
                self.perform(Add(key, {field: 1}))
                self.records[key][self.records[key][field].decode()] = value
            case Index(index, member):
                self.indexes[index].add(member)
            case Unindex(index, member):
                self.indexes[index].discard(member)
            case Dequeue(key):
                for place in (self.ready, self.held, self.delayed):
                    place.pop(key, None)
                self.records[key].pop(LEASE, None)
            case Enqueue(queue, key, not_before):
                self.perform(Dequeue(key))
                if not_before >= FUTURE:
                    self.delayed[key] = not_before
                else:
                    self.ready[key] = queue
            case When():
                self.apply(operation)

    def exchange(self, batch):
        before = set(self.ready.items())
        outcomes = [self.apply(change) for change in batch.changes]
        filled = {queue for _, queue in set(self.ready.items()) - before}
        claims, drained = [], set()
        for want in batch.wants:
            room = want.count
            if want.keys is not None:
                named = [key for key in dict.fromkeys(want.keys) if self.ready.get(key) in want.queues]
                claims += [self.hold(key, batch) for key in named[:room]]
                continue
            for queue in want.queues:
                for key in [key for key, place in self.ready.items() if place == queue][:room]:
                    claims.append(self.hold(key, batch))
                    room -= 1
                if room:
                    drained.add(queue)
        refused = {position: guard for position, guard in enumerate(outcomes) if guard is not None}
        return refused, claims, drained, filled - drained

    def hold(self, key, batch):
        self.held[key] = self.ready.pop(key)
        self.records[key][LEASE] = f"{batch.owner}:{batch.number}".encode()
        self.expired.discard(batch.owner)
        return Claim(self.held[key], key, dict(self.records[key]))

    def sizes(self):
        ready, held = Counter(self.ready.values()), Counter(self.held.values())
        return {queue: (ready[queue], held[queue]) for queue in ready + held}

    def abandoned(self):
        tokens = {key: self.records[key][LEASE] for key in self.held}
        return {key: token for key, token in tokens.items() if token.decode().split(":")[0] in self.expired}


key, queue, owner = st.sampled_from(KEYS), st.sampled_from(QUEUES), st.sampled_from(OWNERS)
counter, number = st.sampled_from(["m", "n"]), st.integers(-2, 2)
digits = number.map(lambda value: b"%d" % value)
blob = st.sampled_from([b"", b"\xff\x00"])
member = (st.sampled_from(INDEXES), st.sampled_from(["A", "a", "b"]))
guards = st.lists(
    st.builds(Equals, key, st.just("blob"), st.none() | blob)
    | st.builds(Equals, key, counter, st.none() | digits)
    | st.builds(Equals, key, st.just(LEASE), st.sampled_from([None, b"ann:1", b"ann:2", b"bob:1"]))
    | st.builds(AtMost, key, counter, number)
    | st.builds(Reached, key, counter, counter),
    max_size=2,
)
single = st.one_of(
    st.builds(Put, key, st.fixed_dictionaries({}, optional={"blob": blob, "m": digits, "n": digits})),
    st.builds(Add, key, st.dictionaries(counter, number)),
    st.builds(Delete, key, st.lists(st.sampled_from(["blob", "m", "n"]), min_size=1, max_size=2)),
    st.builds(Append, key, counter, blob),
    st.builds(Index, *member),
    st.builds(Unindex, *member),
    st.builds(Enqueue, queue, key),
    st.builds(Enqueue, queue, key, st.sampled_from([0, PAST, FUTURE, FUTURE + 0.5])),
    st.builds(Dequeue, key),
    key.map(lambda name: When([], [Dequeue(name), Delete(name)])),
)
operations = st.lists(single | st.builds(When, guards, st.lists(single, max_size=2)), min_size=1, max_size=6)
changes = st.lists(st.builds(Change, st.just([]) | guards, operations, st.just([])), max_size=3)
named = st.none() | st.lists(key, max_size=5)
wants = st.lists(st.builds(Want, st.lists(queue, min_size=1, unique=True), st.integers(0, 3), named), max_size=2)
steps = st.lists(st.tuples(owner, changes, wants, st.sampled_from(["", "repeat", "expire", "renew"])), min_size=4)


async def play(make_store, history):
    model, numbers = Model(), {name: count(1) for name in OWNERS}
    stores = {name: make_store() for name in OWNERS}
    async with AsyncExitStack() as stack:
        for store in stores.values():
            await store.open()
            stack.push_async_callback(store.close)
        for name, changes, wants, then in history:
            store, batch = stores[name], Batch(name, next(numbers[name]), HOUR, changes, wants)
            reply = await store.exchange(batch)
            refused, claims, drained, filled = model.exchange(batch)
            assert (reply.refused, reply.claims, set(reply.drained)) == (refused, claims, drained)
            assert filled <= set(reply.filled) <= set(QUEUES) - drained  # a key may go to the back of its own queue
            assert reply.next_due == min(model.delayed.values(), default=None)
            if then == "repeat":
                again = await store.exchange(batch)
                assert (again.refused, again.claims) == (refused, claims)
            elif then:
                store.renew(name, -1 if then == "expire" else HOUR)
                (model.expired.add if then == "expire" else model.expired.discard)(name)
            await compare(store, model)


async def compare(store, model):
    assert await store.read(KEYS) == [model.records[key] for key in KEYS]
    assert [await store.scan(index, limit=9) for index in INDEXES] == [sorted(model.indexes[i]) for i in INDEXES]
    assert {queue.name: (queue.ready, queue.held) for queue in await store.queues()} == model.sizes()
    assert await store.abandoned(9) == model.abandoned()
    assert sorted(await store.held()) == sorted(model.held)


@pytest.fixture(params=["sqlite", "redis"])
def open_place(request, tmp_path):
    """Gives a store of the named data."""
    if request.param == "sqlite":
        yield lambda name: SQLiteStore(tmp_path / f"{name}.db")
    else:
        with RedisServer(tmp_path) as server:
            yield lambda name: RedisStore(server.url, Config(namespace=name))


def test_a_store_agrees_with_the_model(open_place):
    names = map(str, count())

    @settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(steps)
    def check(history):
        name = next(names)
        asyncio.run(play(lambda: open_place(name), history))

    check()
