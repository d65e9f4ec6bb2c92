"""Makes tasks of a batch's rows, as fast as workers and models get through them.

Only a few pages of rows wait for a worker or a model. So other tasks are not stuck behind the whole batch, a process
that serves it needs little memory, and a cap sends few calls to review.
"""

import asyncio

from msgspec import json

from reach_batch.batches import SUBMITTED, TASK, TO_FEED, Batch, Input
from reach_batch.rows import read_inputs, read_tasks
from reach_core import Call, Code, Move, State
from reach_core.extend import keys
from reach_core.storage import LEASE, Add, Change, Put, Unindex

PAGE = 100

_LATEST_CALLS = 10
_NEIGHBOURS = 3
"""This many rows together must be held up. One alone may be retrying a request, and should stop no others."""


async def feed(batch: Batch) -> int:
    """Submit the next page of rows if it is due, and return how many this process has submitted."""
    if not batch.has_rows_to_submit or await _has_backlog(batch):
        return 0
    numbers = range(batch.submitted, min(batch.submitted + PAGE, batch.plan.rows))
    first, *rest = zip(numbers, await read_inputs(batch, numbers), strict=True)
    # The first goes alone, so that a process which has lost the race for this page wastes one commit on it.
    if not await _submit_next(batch, *first):
        return 0
    return 1 + sum(await asyncio.gather(*(_submit_next(batch, number, row) for number, row in rest)))


async def submit_row(batch: Batch, number: int, row: Input, change: Change) -> bool:
    """Make a task of the row in one commit with the change, and say whether that was applied."""
    plan = batch.plan

    def along(task_id: str) -> Change:
        operations = [*change.operations, Put(batch.row_key(number), {TASK: task_id.encode()})]
        return Change([*batch.goes_on, *change.guards], operations, [])

    labels = {"batch": plan.name}
    return bool(
        await batch.host.submit(plan.agent, row.payload, along, pool=plan.pool, priority=plan.priority, labels=labels)
    )


async def _submit_next(batch: Batch, number: int, row: Input) -> bool:
    change = Change([batch.counter_is(SUBMITTED, number)], [Add(batch.key, {SUBMITTED: 1})], [])
    if number + 1 == batch.plan.rows:
        change.operations.append(Unindex(TO_FEED, batch.id))
    return await submit_row(batch, number, row, change)


async def _has_backlog(batch: Batch) -> bool:
    """Whether the rows from one page back are held up, or those from two, four, eight or more pages back.

    The older ones show a queue at a later stage of a pipeline, or at an agent that the rows call.
    """
    distance = PAGE
    while distance <= batch.submitted:
        first = batch.submitted - distance
        if await _are_held_up(batch, range(first, first + _NEIGHBOURS)):
            return True
        distance *= 2
    return False


async def _are_held_up(batch: Batch, numbers: range) -> bool:
    for row in await read_tasks(batch, numbers):
        if row.outcome or not row.task_id or not await _is_held_up(batch, row.task_id):
            return False
    return True


async def _is_held_up(batch: Batch, task_id: str) -> bool:
    """Whether the task's first call, or one of its latest, waits for a worker, for a model or for another try."""
    store = batch.host.store
    ids = [task_id, *await store.scan(keys.calls_of(task_id), limit=_LATEST_CALLS, reverse=True)]
    records = await store.read([keys.call(id) for id in ids], [keys.CALL, keys.WAITING, LEASE])
    return any(_waits(record) for record in records if record)


def _waits(record: dict[str, bytes]) -> bool:
    call = json.decode(record[keys.CALL], type=Call)
    if call.state is State.DISPATCHED and not call.edition and LEASE not in record:
        return True
    # A call that waits in its worker's memory has a note of why, and one that was unloaded has that in its history.
    move = json.decode(record[keys.WAITING], type=Move) if keys.WAITING in record else call.history[-1]
    return move.state is State.SUSPENDED and move.code in (Code.MODEL, Code.BACKOFF)
