"""Signals in the store: sending one, taking one, and waking the calls that wait for one.

A task's signals have a record and an index. The record has each signal's value, and its taker once it has one. The
index lists, by name, the signals that are unread or set aside, the unloaded calls that listen for one, and the names
that any call has waited for. A signal's id is from the sender's clock, which follows the store's, so the index is in
the order of sending.
"""

import re
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import json

from reach_core.calls.connection import Connection
from reach_core.calls.outgoing import Outgoing
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import load, load_one
from reach_core.errors import Conflict, LimitExceeded, UsageError
from reach_core.protocol import keys
from reach_core.protocol.ids import time_of
from reach_core.protocol.records import Call
from reach_core.storage import (
    LEASE,
    Add,
    AtMost,
    Delete,
    Dequeue,
    Enqueue,
    Equals,
    Index,
    Operation,
    Put,
    Unindex,
    When,
)

_NAME = re.compile(r"\w[\w.:@-]{0,199}")
# The kinds of member in the index.
_UNREAD, _UNFIT, _LISTENER, _EXPECTED = "unread:", "unfit:", "listener:", "expected:"
_PAGE = 500


class Signal(NamedTuple):
    id: str
    value: bytes

    @property
    def sent_at(self) -> float:
        return time_of(self.id)


class Mailbox:
    """The signals of one name in one task."""

    def __init__(self, task_id: str, name: str) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot name a signal: use up to 200 letters, digits, '_', '.', ':', '@' or '-'")
        name = str.__str__(name)  # an f-string would give an enum's member as `Class.MEMBER`
        self.task_id = task_id
        self.name = name
        self.key = keys.signals(task_id)
        self.count = f"count:{name}"
        """The field that counts its unread signals."""
        self.topic = f"{self.key}:{name}"
        self._unread = f"{_UNREAD}{name.encode().hex()}:"  # an index holds only ASCII
        self._listeners = f"{_LISTENER}{name.encode().hex()}:"
        self._job = keys.job("signal", f"{task_id}:{name}")

    async def send(self, runtime: Runtime, value: bytes, key: str | None) -> bool:
        """Store a signal. Returns `False` if one with this key has been sent before."""
        connection, task, limit = runtime.connection, keys.call(self.task_id), runtime.config.limits.unread_signals
        key_field = None if key is None else f"key:{self.name}:{sha256(key.encode()).hexdigest()}"
        await connection.set_clock()
        id = connection.new_id()
        while True:
            first = await load_one(connection, self.task_id, "task")
            if key_field and (await connection.store.pick([(self.key, key_field)]))[0]:
                return False
            if outcome := first.outcome:
                raise Conflict(f"task {self.task_id} takes no signal {self.name!r}: it has already {outcome.state}")
            if int(first.record.get(keys.UNREAD, 0)) >= limit:
                raise LimitExceeded(f"task {self.task_id} already has limits.unread_signals = {limit:,} unread signals")
            outgoing = Outgoing(runtime, "high", patient=False)
            guards = outgoing.change.guards
            guards += Equals(task, keys.OUTCOME, None), AtMost(task, keys.UNREAD, limit - 1)
            outgoing.put(self.key, f"value:{id}", value)
            if key_field:
                guards.append(Equals(self.key, key_field, None))
                outgoing.put(self.key, key_field, id.encode())
            outgoing.change.operations += self._offer(id)
            outgoing.change.topics += self.topic, self.key
            if await outgoing.apply():
                return True

    async def oldest(self, connection: Connection) -> Signal | None:
        for member in await connection.store.scan(self.key, after=self._unread, before=f"{self._unread}~", limit=1):
            id = member.removeprefix(self._unread)
            [value] = await connection.store.pick([(self.key, f"value:{id}")])
            return Signal(id, value) if value else None
        return None

    def take(self, outgoing: Outgoing, id: str, taker: str) -> None:
        """Have the change take a signal, or be refused if somebody else has."""
        outgoing.change.guards.append(Equals(self.key, f"taker:{id}", None))
        outgoing.put(self.key, f"taker:{id}", taker.encode())
        outgoing.change.operations += Unindex(self.key, self._unread + id), *self._count(-1)

    def note_set_aside(self, outgoing: Outgoing, id: str, call: Call) -> None:
        """Count a signal that this call has taken and could not use."""
        outgoing.change.operations += [
            Add(self.key, {f"set aside:{call.message_id}": 1}),
            Index(self.key, f"{_UNFIT}{self.name.encode().hex()}:{id}"),
        ]

    def give_back(self, outgoing: Outgoing, id: str, taker: str) -> None:
        """Undo `take`, if it was applied. The signal gets its old place."""
        is_theirs = Equals(self.key, f"taker:{id}", taker.encode())
        outgoing.change.operations.append(When([is_theirs], [Delete(self.key, [f"taker:{id}"]), *self._offer(id)]))
        outgoing.change.topics.append(self.topic)

    def expect(self, outgoing: Outgoing, schema: bytes) -> None:
        """Record what a signal must look like, for those who would send one by hand."""
        outgoing.put(self.key, f"schema:{self.name}", schema)
        outgoing.change.operations += [
            Index(self.key, _EXPECTED + self.name.encode().hex()),
            Add(keys.call(self.task_id), {keys.UNREAD: 0}),  # which tells retention that the task has a mailbox
        ]

    def listen(self, outgoing: Outgoing, call: Call) -> None:
        """Have a call that is being unloaded queued again when there is a signal, which may be at once."""
        outgoing.put(keys.call(call.message_id), keys.LISTENS, keys.queue(call.agent, call.lane).encode())
        outgoing.change.operations += [
            Index(self.key, self._listeners + call.message_id),
            Add(keys.call(self.task_id), {keys.UNREAD: 0}),
            Enqueue(keys.JOBS, self._job),
            When([AtMost(self.key, self.count, 0)], [Dequeue(self._job)]),
            Put(self.key, {f"listened:{self.name}": b"1"}),
        ]

    async def wake_listeners(self, runtime: Runtime) -> None:
        """Queue the calls that listen. One that finds no signal left listens again when it is next unloaded."""
        members = await runtime.connection.members(self.key, after=self._listeners, before=f"{self._listeners}~")
        for start in range(0, len(members), _PAGE):
            page, outgoing = members[start : start + _PAGE], Outgoing(runtime, "high")
            for stored in await load(runtime.connection, [member.removeprefix(self._listeners) for member in page]):
                key, queue = keys.call(stored.call.message_id), keys.queue(stored.call.agent, stored.call.lane)
                still_listens = Equals(key, keys.LISTENS, queue.encode()), Equals(key, LEASE, None)
                outgoing.change.operations.append(
                    When(still_listens, (Delete(key, [keys.LISTENS]), Enqueue(queue, key)))
                )
            outgoing.change.operations += [Unindex(self.key, member) for member in page]
            await outgoing.apply()

    def _offer(self, id: str) -> list[Operation]:
        wake = When([Equals(self.key, f"listened:{self.name}", b"1")], [Enqueue(keys.JOBS, self._job)])
        return [Index(self.key, self._unread + id), *self._count(1), wake]

    def _count(self, change: int) -> list[Operation]:
        return [Add(self.key, {self.count: change}), Add(keys.call(self.task_id), {keys.UNREAD: change})]


async def expected_schemas(connection: Connection, task_id: str) -> dict[str, dict[str, Any]]:
    key = keys.signals(task_id)
    members = await connection.members(key, after=_EXPECTED, before=f"{_EXPECTED}~")
    names = [bytes.fromhex(member.removeprefix(_EXPECTED)).decode() for member in members]
    schemas = await connection.store.pick([(key, f"schema:{name}") for name in names])
    return {name: json.decode(schema) for name, schema in zip(names, schemas, strict=True) if schema}


async def count_set_aside(connection: Connection, call: Call) -> int:
    [count] = await connection.store.pick([(keys.signals(call.task_id), f"set aside:{call.message_id}")])
    return int(count or 0)


async def unread_names(connection: Connection, task_id: str) -> list[str]:
    """The name of each of the task's unread signals."""
    return await _names(connection, task_id, _UNREAD)


async def _names(connection: Connection, task_id: str, kind: str) -> list[str]:
    members = await connection.members(keys.signals(task_id), after=kind, before=f"{kind}~")
    return [bytes.fromhex(member.split(":")[1]).decode() for member in members]


async def report_unread(runtime: Runtime, task_id: str) -> None:
    """Tell people if a task has ended with signals unread or set aside, once for each time that it has ended."""
    found = await load(runtime.connection, [task_id])
    unused = []
    for kind, fate in (_UNREAD, "unread"), (_UNFIT, "set aside as unfit"):
        if names := await _names(runtime.connection, task_id, kind):
            unused.append(f"{len(names):,} of its signals {fate}: {', '.join(sorted(set(names)))}")
    if not unused or not found or not (outcome := found[0].outcome):
        return
    outgoing, key = Outgoing(runtime), keys.signals(task_id)
    outgoing.expect(found[0])
    outgoing.change.guards.append(Equals(key, f"reported:{outcome.at}", None))
    outgoing.put(key, f"reported:{outcome.at}", b"1")
    reason = f"the task has {outcome.state} with {'; and '.join(unused)}"
    outgoing.notify("unread", found[0].call.called, reason, task_id, task_id)
    await outgoing.apply()
