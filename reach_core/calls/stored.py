"""Reading calls that this process does not hold."""

from collections.abc import Sequence

from msgspec import Struct

from reach_core.calls.connection import Connection
from reach_core.errors import NotFound
from reach_core.protocol import keys
from reach_core.protocol.records import Call, Outcome, read_call, read_move, read_outcome
from reach_core.protocol.states import State
from reach_core.storage import LEASE

_FIELDS = (
    keys.CALL,
    LEASE,
    keys.WAITING,
    keys.OUTCOME,
    keys.IN_REVIEW,
    keys.CALLS,
    keys.SHARED_CALLS,
    keys.SERVED_BY,
    keys.UNREAD,
)
_PAGE = 2000


class Stored(Struct, gc=False):
    """A call as it stands, and the record it was read from.

    To save writes, a claim is stored only as a lease beside the call, and a wait in memory only as a note. `call` has
    the moves that these stand for: to `processing`, and on to `suspended`.
    """

    call: Call
    record: dict[str, bytes]

    @property
    def later_calls(self) -> int:
        """For a task's first call: how many more the task has."""
        return int(self.record.get(keys.CALLS, 0)) - int(self.record.get(keys.SHARED_CALLS, 0))

    @property
    def outcome(self) -> Outcome | None:
        return read_outcome(self.record[keys.OUTCOME]) if keys.OUTCOME in self.record else None


async def load(connection: Connection, ids: Sequence[str]) -> list[Stored]:
    """Return those of the calls that exist, in order."""
    found = []
    for start in range(0, len(ids), _PAGE):
        records = await connection.store.read([keys.call(id) for id in ids[start : start + _PAGE]], _FIELDS)
        found += [_as_it_stands(record, connection.now()) for record in records if keys.CALL in record]
    return found


async def load_one(connection: Connection, id: str, kind: str = "call") -> Stored:
    for stored in await load(connection, [id]):
        if kind == "call" or stored.call.task_id == id:
            return stored
        raise NotFound(f"{id} is a call, not a task: its task is {stored.call.task_id}")
    raise NotFound(f"there is no {kind} {id!r} in this store")


async def load_task(connection: Connection, task_id: str) -> list[Stored]:
    """Return every call of a task, in time order."""
    first = await load_one(connection, task_id, "task")
    return [first, *await load(connection, await connection.members(keys.calls_of(task_id)))]


async def follow_handoffs(connection: Connection, origins: Sequence[Stored]) -> list[Stored]:
    """Return, for each origin, the call that has its work now, or had it last."""
    current = list(origins)
    while passed := {
        stored.call.successor: position
        for position, stored in enumerate(current)
        if stored.call.successor and stored.call.state is State.COMPLETED
    }:
        if not (successors := await load(connection, list(passed))):
            break
        for stored in successors:
            current[passed[stored.call.message_id]] = stored
    return current


def _as_it_stands(record: dict[str, bytes], now: float) -> Stored:
    call = read_call(record[keys.CALL])
    if LEASE in record and call.state in (State.DISPATCHED, State.SUSPENDED):
        call.begin(now)
    if keys.WAITING in record and call.state is State.PROCESSING:
        note = read_move(record[keys.WAITING])
        call.move(note.state, note.at, note.code, note.reason)
    return Stored(call, record)
