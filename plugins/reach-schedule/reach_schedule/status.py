"""The next and last runs of each schedule."""

from datetime import datetime

from msgspec import Struct

from reach_core import Reach, TaskStatus
from reach_core.extend import Host
from reach_schedule.progress import Reading, Tick
from reach_schedule.settings import Overlap, Schedule, configured


class ScheduleStatus(Struct, kw_only=True):
    name: str
    agent: str
    cron: str
    timezone: str
    overlap: Overlap
    is_active: bool
    """Whether a worker has started with this `cron` and `timezone`. Until then there are no ticks."""
    next_at: datetime
    is_overdue: bool
    """Whether `next_at` has passed. That tick is decided as soon as a worker runs."""
    last_run: Tick | None
    """The latest tick that made a task."""
    last_task: TaskStatus | None
    """That task, until retention deletes it."""
    ticks: list[Tick]
    """The latest ticks, newest first, with those that were skipped or missed."""


async def read_schedules(reach: Reach) -> list[ScheduleStatus]:
    """The schedules of this `Reach`'s configuration, in its order. Raises `ConfigError` if one is malformed."""
    now = await reach.overview.now()
    return [await _read(reach, name, schedule, now) for name, schedule in configured(reach.config).items()]


async def _read(reach: Reach, name: str, schedule: Schedule, now: float) -> ScheduleStatus:
    progress, timetable = (await Reading.of(Host(reach), name)).progress, schedule.timetable
    is_active = progress is not None and progress.timetable == timetable
    start = progress.decided_until if progress and is_active else now
    overdue = timetable.last_between(start, now)
    return ScheduleStatus(
        name=name,
        agent=schedule.agent,
        cron=schedule.cron,
        timezone=schedule.timezone,
        overlap=schedule.overlap,
        is_active=is_active,
        next_at=overdue or timetable.first_after(start),
        is_overdue=overdue is not None,
        last_run=progress.last_run if progress else None,
        last_task=await progress.last_task(reach) if progress else None,
        ticks=progress.ticks if progress else [],
    )
