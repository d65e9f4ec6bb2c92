"""Serving a batch in this process, until no row can go further without a person."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from reach_batch.batches import Batch
from reach_batch.feeding import feed
from reach_batch.rows import open_tasks
from reach_batch.status import Status, read_status
from reach_core import CallFailed, NeedsReview, NotFound, Reach, StoreUnavailable
from reach_core.cli import Stop, duration, in_order, outcome, say, started, terminal, unless, wind_down

_FEED_EVERY = 0.03
_REDRAW_EVERY = 0.25
_LOG_EVERY = 30
_REST = 20
"""After reading the status, rest this many times as long as it took."""


async def follow(reach: Reach, batch: Batch) -> bool:
    """Returns `False` if it was interrupted."""
    await reach.serve(reach.installed.values(), tasks=[])
    started()
    stop, showing = Stop(), asyncio.create_task(_show_progress(reach, batch))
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


async def _show_progress(reach: Reach, batch: Batch) -> None:
    """A line that is redrawn on a terminal, and repeated now and then in a log."""
    if not sys.stderr.isatty():
        await _report(reach, batch, _LOG_EVERY, say)
        return
    from rich.live import Live

    with Live(console=terminal(stderr=True), transient=True, auto_refresh=False) as live:
        await _report(reach, batch, _REDRAW_EVERY, lambda line: live.update(line, refresh=True))


async def _report(reach: Reach, batch: Batch, pause: float, show: Callable[[str], None]) -> None:
    began, before, took = monotonic(), (await read_status(reach, await batch.reread())).settled, 0.0
    while True:
        await asyncio.sleep(pause + _REST * took)
        now = monotonic()
        with suppress(StoreUnavailable):
            status = await read_status(reach, await batch.reread())
            show(progress_line(status, (status.settled - before) / (now - began)))
        took = min(monotonic() - now, 1)


def progress_line(status: Status, rows_a_second: float) -> str:
    parts = [f"{status.settled:,}/{status.rows:,} rows", f"{status.failed:,} failed"]
    if status.in_review:
        parts.append(f"{status.in_review:,} in review")
    parts.append(status.spending())
    if status.state == "paused":
        parts.append("paused")
    elif rows_a_second > 0:
        parts.append(f"{duration(max(1, round((status.rows - status.settled) / rows_a_second)))} left")
    return " · ".join(parts)
