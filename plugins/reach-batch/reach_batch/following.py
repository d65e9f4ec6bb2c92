"""Serving a batch in this process, until no row can go further without a person."""

import asyncio
from contextlib import suppress

from reach_batch.batches import Batch
from reach_batch.feeding import feed
from reach_batch.progress import show_progress
from reach_batch.rows import open_tasks
from reach_core import CallFailed, NeedsReview, NotFound, Reach
from reach_core.cli import Stop, in_order, outcome, started, unless, wind_down

_FEED_EVERY = 0.03


async def follow(reach: Reach, batch: Batch) -> bool:
    """Returns `False` if it was interrupted."""
    await reach.serve(reach.installed.values(), tasks=[])
    started()
    stop, showing = Stop(), asyncio.create_task(show_progress(reach, batch))
    try:
        is_done = await unless(stop.drain, _work_through(reach, batch))
    finally:
        showing.cancel()
        await asyncio.wait([showing])
    if is_done:
        await unless(stop.drain, reach.stop_serving())
    else:
        await wind_down(reach, stop)
    return bool(is_done)


async def _work_through(reach: Reach, batch: Batch) -> bool:
    patiently = batch.host.patiently
    while True:
        await patiently(lambda: _submit_rows(batch))
        await patiently(lambda: _await_rows(reach, batch))
        if not (await patiently(batch.reread)).has_rows_to_submit:  # its cap may have been raised meanwhile
            return True


async def _submit_rows(batch: Batch) -> None:
    served = 0
    while (batch := await batch.reread()).has_rows_to_submit:
        if served < batch.submitted:  # by an earlier run of the command, or by a worker
            await _serve_open_tasks(batch, served)
        served = batch.submitted + await feed(batch)
        if served == batch.submitted:
            await asyncio.sleep(_FEED_EVERY)


async def _await_rows(reach: Reach, batch: Batch) -> None:
    async def settle(task_id: str) -> None:
        with suppress(CallFailed, NeedsReview, NotFound):
            await outcome(reach, reach.task(task_id))

    async for _ in in_order(map(settle, await _serve_open_tasks(await batch.reread(), 0))):
        pass


async def _serve_open_tasks(batch: Batch, start: int) -> list[str]:
    task_ids = [id async for ids in open_tasks(batch, start) for id in ids]
    for id in task_ids:
        batch.host.serve_task(id)
    return task_ids
