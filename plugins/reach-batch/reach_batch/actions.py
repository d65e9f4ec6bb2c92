"""Retrying and cancelling a batch's rows. If either is cut short, doing it again finishes it."""

import asyncio
from contextlib import suppress

from msgspec import json

from reach_batch.batches import PLAN, STOPPED, TO_FEED, Batch
from reach_batch.feeding import submit_row
from reach_batch.rows import RowTask, open_tasks, pages, read_inputs, read_tasks
from reach_core import NotFound, Reach, State
from reach_core.extend import keys
from reach_core.storage import Add, Change, Delete, Equals, Put, Unindex


async def retry_rows(reach: Reach, batch: Batch) -> int:
    """Retry the rows that have failed or are in review, as far as a bulk retry may. Return how many."""
    # Cleared once, and not with each row, so the rows that fail again share one new notice.
    await batch.host.apply(Change([], [Delete(keys.ALARMS, [batch.failure_alarm])], []))
    retried = 0
    for numbers in pages(0, batch.submitted):
        rows = [row for row in await read_tasks(batch, numbers) if not row.outcome or row.outcome.state is State.FAILED]
        retried += sum(await asyncio.gather(*(_retry(reach, batch, row) for row in rows)))
    return retried


async def _retry(reach: Reach, batch: Batch, row: RowTask) -> bool:
    if not row.task_id:
        raise batch.gone()
    try:
        return bool(await reach.review.retry_task(row.task_id))
    except NotFound:
        if not row.outcome:
            return False
    # Retention has deleted the failed task, so the row gets a new one.
    kept, [source] = keys.kept_outcome(row.task_id), await read_inputs(batch, [row.number])
    change = Change(
        [Equals(keys.call(row.task_id), keys.CALL, None), Equals(kept, keys.OUTCOME, json.encode(row.outcome))],
        [Delete(kept), Add(batch.key, {State.FAILED.value: -1})],
        [],
    )
    return await submit_row(batch, row.number, source, change)


async def cancel_rows(reach: Reach, batch: Batch) -> None:
    """Submit no more rows, and cancel those that have not ended."""
    exists = Equals(batch.key, PLAN, batch.record[PLAN])
    await batch.host.apply(Change([exists], [Put(batch.key, {STOPPED: b"1"}), Unindex(TO_FEED, batch.id)], []))
    async for ids in open_tasks(await batch.reread()):
        await asyncio.gather(*(_cancel(reach, id) for id in ids))


async def _cancel(reach: Reach, task_id: str) -> None:
    with suppress(NotFound):  # it has just ended, and been deleted
        await reach.task(task_id).cancel()
