"""A change on its way to the store: its guards, what it stores beside calls, and what follows once it is answered.

A change to a call is guarded in one of two ways. The worker that holds the call uses `fence`, with the token of its
claim. Anyone else uses `Commit.take`, which `expect`s the call to be as they read it, and takes it off its queue,
which voids the holder's token. So of two writers the first wins, and the second is refused.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Raw

from reach_core.calls.background import resolve
from reach_core.calls.connection import Verdict
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import Stored
from reach_core.config import Lane
from reach_core.protocol import keys
from reach_core.protocol.codec import storable
from reach_core.protocol.events import Event, ToolEvent
from reach_core.protocol.notice import Notice, NoticeKind
from reach_core.protocol.records import Call, Note, encode
from reach_core.protocol.stream import StoredEvent, StreamKind
from reach_core.storage import (
    LEASE,
    Add,
    Append,
    AtMost,
    Change,
    Delete,
    Dequeue,
    Enqueue,
    Equals,
    Index,
    Operation,
    Put,
    When,
)

LEASE_LOST = 0
"""The verdict on a fenced change whose claim is void. A fence is always the first guard."""
REASON_LENGTH = 2000


class Outgoing:
    """An outage holds a `patient` change until the store is back. Any other fails after a few seconds."""

    def __init__(self, runtime: Runtime, lane: Lane = "normal", *, patient: bool = True) -> None:
        self._runtime = runtime
        self.change = Change([], [], [])
        self._operations = self.change.operations
        self.size = 0
        self.urgent = lane == "high"
        self.patient = patient
        self.now = runtime.connection.now()
        self._events: list[Event | ToolEvent] | None = [] if runtime.observers.watching else None
        self._on_verdict: Callable[[Verdict], None] | None = None

    # Guards.

    def fence(self, key: str, token: bytes) -> None:
        self.change.guards.append(Equals(key, LEASE, token))

    def expect(self, stored: Stored) -> None:
        key, record = keys.call(stored.call.message_id), stored.record
        self.change.guards += [Equals(key, field, record.get(field)) for field in (keys.CALL, LEASE, keys.OUTCOME)]

    def limit_events(self, task_id: str, most: int) -> None:
        self.change.guards.append(AtMost(keys.stream(task_id), keys.LENGTH, most))

    async def raise_alarm(self, alarm: str, occasion: bytes) -> None:
        """Set an alarm, and have the change refused if it is already set for this occasion."""
        [before] = await self._runtime.store.pick([(keys.ALARMS, alarm)])
        self.change.guards.append(Equals(keys.ALARMS, alarm, None if before == occasion else before))
        self.put(keys.ALARMS, alarm, occasion)

    # Sending.

    def send(self, on_verdict: Callable[[Verdict], None] | None = None) -> None:
        self._on_verdict = on_verdict
        self._runtime.connection.send(self)

    async def apply(self) -> bool:
        """Send the change, and say whether its guards held."""
        verdict: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self.send(partial(resolve, verdict))
        return await verdict is None

    def answered(self, verdict: Verdict) -> None:
        if verdict is None:
            self._applied()
            for event in self._events or ():
                self._runtime.observers.emit(event)
        if self._on_verdict:
            self._on_verdict(verdict)

    def _applied(self) -> None:
        """What else follows from the change having been stored."""

    # Records and queues.

    def put(self, key: str, field: str, value: bytes) -> None:
        self.size += len(value)
        last = self._operations[-1] if self._operations else None
        if type(last) is Put and last.key == key:
            last.fields[field] = value
        else:
            self._operations.append(Put(key, {field: value}))

    def delete(self, key: str, fields: Sequence[str]) -> None:
        if fields:
            self._operations.append(Delete(key, fields))

    def count(self, key: str, field: str) -> None:
        self._operations.append(Add(key, {field: 1}))

    def enqueue(self, queue: str, key: str, not_before: float = 0) -> None:
        self._operations.append(Enqueue(queue, key, not_before))

    def dequeue(self, key: str) -> None:
        self._operations.append(Dequeue(key))

    def note(self, call: Call, note: Note) -> None:
        """Add to what the trace shows when a call is opened."""
        self.put(keys.notes(call.message_id), self._runtime.connection.new_id(), encode(note))

    def tell(self, event: ToolEvent) -> None:
        """Have the observers told, once the change is stored."""
        if self._events is not None:
            self._events.append(event)

    def publish(self, call: Call, kind: StreamKind, data: bytes, source: str | None = None) -> None:
        """Add an event to the task's stream, unless that has had its `end`."""
        stream = keys.stream(call.task_id)
        event = encode(StoredEvent(kind, call.message_id, self.now, Raw(data), source))
        is_open = Equals(keys.call(call.task_id), keys.OUTCOME, None)
        self._operations.append(When([is_open], [Append(stream, keys.LENGTH, event)]))
        self.size += len(event)
        if stream not in self.change.topics:
            self.change.topics.append(stream)

    def notify(
        self,
        kind: NoticeKind,
        agent: str,
        reason: str,
        task_id: str | None = None,
        message_id: str | None = None,
        alarm: str | None = None,
    ) -> None:
        """Store a notice for people. Notices that share an `alarm` are one, until someone deletes that alarm."""
        id, reason = self._runtime.connection.new_id(), storable(reason)[:REASON_LENGTH]
        notice = Notice(
            id=id, kind=kind, agent=agent, reason=reason, created_at=self.now, task_id=task_id, message_id=message_id
        )
        operations: list[Operation] = [Put(keys.notice(id), {"notice": encode(notice)}), Index(keys.NOTICES, id)]
        if alarm:
            operations.append(Put(keys.ALARMS, {alarm: b"%d" % _milliseconds(self.now)}))
            operations = [When([Equals(keys.ALARMS, alarm, None)], operations)]
        self._operations += operations
        self.change.topics.append(keys.NOTICES)

    def clear_alarm(self, alarm: str, *, set_before: float) -> None:
        """Delete an alarm that `notify` has set, unless that happened after this time."""
        is_older = AtMost(keys.ALARMS, alarm, _milliseconds(set_before))
        self._operations.append(When([is_older], [Delete(keys.ALARMS, [alarm])]))


def _milliseconds(time: float) -> int:
    return int(time * 1000)
