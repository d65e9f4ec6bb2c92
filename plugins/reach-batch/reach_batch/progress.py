"""The line of progress that a command shows while it serves a batch."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from reach_batch.batches import Batch
from reach_batch.status import Status, read_status
from reach_core import Reach, StoreUnavailable
from reach_core.cli import duration, say, terminal

_REDRAW_EVERY = 0.25
_LOG_EVERY = 30
_REST = 20
"""After reading the status, rest this many times as long as it took, so that progress costs the batch little."""


async def show_progress(reach: Reach, batch: Batch) -> None:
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
