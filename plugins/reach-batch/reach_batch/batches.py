"""A batch in the store.

A batch keeps all its rows, and a row becomes a task only shortly before a worker has room for it. The batch's record is
also the *pool* of those tasks: the core counts their spending and their endings in it, and keeps a copy of each
outcome. So nothing that a batch knows depends on tasks that retention may have deleted.

Rows are stored in order, and then submitted in order. Each of the two has a counter in the record. The commit that
moves a counter on is guarded by its old value, so any number of processes may try, and die, and each row is done once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec import Raw, Struct, json

from reach_core import Lane, NotFound, State
from reach_core.extend import Account, Host, Spending, keys, suggest
from reach_core.storage import Add, Change, Equals, Guard, Index, Operation, Put

NAMES = keys.of_plugin("batch", "names")
"""A record with the id of each batch under its name. A batch that is not named here is being deleted."""
EVERY_BATCH = keys.of_plugin("batch", "ids")
TO_FEED = keys.of_plugin("batch", "to_feed")
"""An index of the batches with rows to submit, and the topic that tells of a new one."""

# The fields of a batch's record, beside a pool's.
PLAN = "plan"
STORED = "stored"
SUBMITTED = "submitted"
STOPPED = "stopped"

# The fields of a row's record.
INPUT = "input"
TASK = "task"

_BYTES_AT_ONCE = 500_000


class Plan(Struct, frozen=True, kw_only=True):
    """What a batch was started with."""

    name: str
    agent: str
    column: str | None
    priority: Lane | None
    pool: Account
    header: list[str]
    rows: int
    digest: str
    created_at: float


class Input(Struct, array_like=True):
    """A row of the file."""

    place: str
    cells: list[Any]
    payload: Raw


class Batch:
    """A batch as it was when it was read."""

    def __init__(self, host: Host, record: dict[str, bytes], *, has_alarm: bool) -> None:
        self.host = host
        self.record = record
        self.plan = json.decode(record[PLAN], type=Plan)
        self.id = self.plan.pool.id
        self.key = keys.call(self.id)
        self.failure_alarm = self.id
        """The core sets this field of `ALARMS` at the first failure. While it is set, no other sends a notice."""
        self.stored = int(record.get(STORED, 0))
        self.submitted = int(record.get(SUBMITTED, 0))
        self.ended = {state: int(record.get(state, 0)) for state in (State.COMPLETED, State.FAILED, State.CANCELLED)}
        self.spending = Spending.from_record(record)
        self.is_cancelled = STOPPED in record
        self.is_paused = has_alarm and not self.has_ended
        """Whether its cap has stopped a call, and people have been told."""

    @property
    def is_stored(self) -> bool:
        return self.stored == self.plan.rows

    @property
    def has_ended(self) -> bool:
        return sum(self.ended.values()) == (self.submitted if self.is_cancelled else self.plan.rows)

    @property
    def has_rows_to_submit(self) -> bool:
        return self.is_stored and self.submitted < self.plan.rows and not (self.is_cancelled or self.is_paused)

    @property
    def goes_on(self) -> list[Guard]:
        """The guards of any change that adds to the batch."""
        return [Equals(NAMES, self.plan.name, self.id.encode()), Equals(self.key, STOPPED, None)]

    def counter_is(self, field: str, value: int) -> Guard:
        return Equals(self.key, field, b"%d" % value if value else None)

    def row_key(self, number: int) -> str:
        return keys.of_plugin("batch", f"{self.id}:{number}")

    async def reread(self) -> Batch:
        for batch in await read_batches(self.host, [self.id]):
            return batch
        raise self.gone()

    def gone(self) -> NotFound:
        return NotFound(f"batch {self.plan.name} is no longer in the store: it was past its retention")


async def read_batches(host: Host, ids: list[str]) -> list[Batch]:
    """Leaves out any that has been deleted."""
    if not ids:
        return []
    records = await host.store.read([keys.call(id) for id in ids])
    alarms = await host.store.pick([(keys.ALARMS, keys.budget_alarm(id)) for id in ids])
    pairs = zip(records, alarms, strict=True)
    return [Batch(host, record, has_alarm=bool(alarm)) for record, alarm in pairs if PLAN in record]


async def named_batches(host: Host) -> list[Batch]:
    [names] = await host.store.read([NAMES])
    return await read_batches(host, [id.decode() for id in names.values()])


async def find_batch(host: Host, name: str) -> Batch:
    [names] = await host.store.read([NAMES])
    if name in names and (found := await read_batches(host, [names[name].decode()])):
        return found[0]
    raise NotFound(f"there is no batch {name!r} in this store{suggest(name, names)}")


async def create_unless_named(host: Host, plan: Plan) -> Batch:
    """Return the batch of that name, which has no rows yet if it is new."""
    id = plan.pool.id
    operations: list[Operation] = [Put(NAMES, {plan.name: id.encode()}), Index(EVERY_BATCH, id)]
    operations.append(Put(keys.call(id), {PLAN: json.encode(plan)}))
    await host.apply(Change([Equals(NAMES, plan.name, None)], operations, []))
    return await find_batch(host, plan.name)


async def store_rows(batch: Batch, inputs: Iterable[Input]) -> Batch:
    """Store those that the batch does not have yet. `inputs` is read again if another process stores some first."""
    while not (batch.is_stored or batch.is_cancelled):
        stored = batch.stored
        for page in _pages(islice(inputs, stored, None)):
            operations: list[Operation] = [Put(batch.row_key(n), {INPUT: row}) for n, row in enumerate(page, stored)]
            operations.append(Add(batch.key, {STORED: len(page)}))
            change = Change([*batch.goes_on, batch.counter_is(STORED, stored)], operations, [])
            if (stored := stored + len(page)) == batch.plan.rows:
                change.operations.append(Index(TO_FEED, batch.id))
                change.topics.append(TO_FEED)
            if not await batch.host.apply(change, urgent=False):
                break
        batch = await batch.reread()
    return batch


def _pages(inputs: Iterable[Input]) -> Iterator[list[bytes]]:
    page: list[bytes] = []
    size = 0
    for row in map(json.encode, inputs):
        page.append(row)
        if (size := size + len(row) + 1000) > _BYTES_AT_ONCE:  # a write costs about as much as 1,000 bytes of it
            yield page
            page, size = [], 0
    if page:
        yield page
