"""Turns a schedule's ticks into tasks.

Every worker does this, and there is no leader. Each reads the schedule's progress, decides, and stores its decision on
condition that the progress is unchanged. The task is created by that same commit. So one worker wins each tick, a crash
leaves either both task and progress or neither, and it does not matter when retention deletes the task.
"""

from datetime import datetime
from functools import partial

from reach_core import Reach
from reach_core.extend import Host, every, get_logger
from reach_core.storage import Change
from reach_schedule.labels import SCHEDULE, SCHEDULED_AT
from reach_schedule.progress import Progress, Reading, Tick
from reach_schedule.settings import Schedule


class Ticker:
    def __init__(self, reach: Reach, name: str, schedule: Schedule) -> None:
        self._reach = reach
        self._host = Host(reach)
        self._name = name
        self._schedule = schedule
        self._timetable = schedule.timetable
        self._started_at = self._host.now()
        self._has_begun = False

    async def run(self) -> None:
        if self._host.takes_any_task:
            await every(0, partial(self._host.patiently, self._step))

    async def _step(self) -> None:
        """Do the one thing that the stored progress calls for. If another worker was first, the next step sees that."""
        reading = await Reading.of(self._host, self._name)
        progress = reading.progress
        # Only at its start does a worker replace a timetable, or old and new workers would undo each other for ever.
        if not progress or (progress.timetable != self._timetable and not self._has_begun):
            await self._begin(reading)
            return
        self._has_begun = True
        first = self._timetable.first_after(progress.decided_until)
        if latest := self._timetable.last_between(progress.decided_until, self._host.now()):
            if first < latest:
                progress.add(
                    Tick(first, "missed", reason="no worker was running; of the ticks since, only the last counts")
                )
            await self._decide(reading, progress, latest)
        else:
            await self._host.sleep_until(first.timestamp())

    async def _begin(self, reading: Reading) -> None:
        """Store a new timetable, which has no ticks in the past."""
        # Having begun, a worker finds no progress only if that was deleted while it was out of touch.
        start = self._host.now() if self._has_begun else self._started_at
        progress = reading.progress or Progress(self._timetable, start)
        progress.timetable, progress.decided_until = self._timetable, max(progress.decided_until, start)
        await self._host.apply(reading.change_to(progress))

    async def _decide(self, reading: Reading, progress: Progress, at: datetime) -> None:
        schedule = self._schedule
        log = get_logger().bind(schedule=self._name, tick=at.isoformat())
        last = await progress.last_task(self._reach) if schedule.overlap == "skip" else None
        if last and last.ended_at is None:
            reason = f"task {last.task_id} had not ended ({last.state})"
            progress.add(Tick(at, "skipped", reason=reason))
            if await self._host.apply(reading.change_to(progress)):
                log.warning("a schedule's tick is skipped", reason=reason)
            return

        def record(task_id: str) -> Change:
            progress.add(Tick(at, "submitted", task_id))
            return reading.change_to(progress)

        labels = {SCHEDULE: self._name, SCHEDULED_AT: at.isoformat()}
        session = f"schedule:{self._name}" if schedule.overlap == "queue" else None
        if task_id := await self._host.submit(schedule.agent, schedule.payload, record, labels=labels, session=session):
            log.info("a schedule has submitted its task", task_id=task_id)
