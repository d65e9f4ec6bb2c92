"""Testing scheduled agents without waiting for the clock."""

import asyncio

from reach_core import UsageError
from reach_core.extend import Host, suggest
from reach_core.testing import Sandbox
from reach_schedule.progress import Tick
from reach_schedule.status import ScheduleStatus, read_schedules

__all__ = ["next_tick"]

_PATIENCE = 30
_JUST_PAST = 0.1  # the engine follows the store's clock only to within a round trip


async def next_tick(sandbox: Sandbox, name: str) -> Tick:
    """Move the sandbox's clock to the schedule's next tick, and return what became of that tick."""
    at = (await _up_to_date(sandbox, name)).next_at
    await sandbox.advance(max(0, at.timestamp() - Host(sandbox).now()) + _JUST_PAST)
    return next(tick for tick in reversed((await _up_to_date(sandbox, name)).ticks) if tick.at >= at)


async def _up_to_date(sandbox: Sandbox, name: str) -> ScheduleStatus:
    """The schedule's status, once the sandbox has decided every tick so far."""
    async with asyncio.timeout(_PATIENCE):
        while True:
            statuses = {status.name: status for status in await read_schedules(sandbox)}
            if name not in statuses:
                raise UsageError(f"the sandbox has no schedule {name!r}{suggest(name, statuses)}")
            if statuses[name].is_active and not statuses[name].is_overdue:
                return statuses[name]
            await asyncio.sleep(0.002)
