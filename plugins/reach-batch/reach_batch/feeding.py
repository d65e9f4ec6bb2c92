"""Makes tasks of a batch's rows, as fast as workers start them.

Only a page or two of rows wait in the agent's queue. So other tasks of the agent are not stuck behind the whole batch,
a process that serves it needs little memory, and a cap sends few calls to review.
"""

import asyncio

from msgspec import json

from reach_batch.batches import SUBMITTED, TASK, TO_FEED, Batch, Input
from reach_batch.rows import read_inputs
from reach_core import Call, State
from reach_core.extend import keys
from reach_core.storage import LEASE, Add, Change, Put, Unindex

PAGE = 100


async def feed(batch: Batch) -> int:
    """Submit the next page of rows if it is due, and return how many this process has submitted."""
    if not batch.has_rows_to_submit or (batch.submitted >= PAGE and await _is_queued(batch, batch.submitted - PAGE)):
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


async def _is_queued(batch: Batch, number: int) -> bool:
    """Whether the row's task still waits for its first worker."""
    [task_id] = await batch.host.store.pick([(batch.row_key(number), TASK)])
    [record] = await batch.host.store.read([keys.call((task_id or b"").decode())], [keys.CALL, LEASE])
    if LEASE in record or keys.CALL not in record:
        return False
    call = json.decode(record[keys.CALL], type=Call)
    return call.state is State.DISPATCHED and not call.edition
