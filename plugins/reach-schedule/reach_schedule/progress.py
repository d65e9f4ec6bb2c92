"""What the store holds of each schedule: how far it has got, and when a worker last had it in its configuration."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from msgspec import Struct, json

from reach_core import NotFound, Reach, TaskStatus
from reach_core.extend import Host, keys
from reach_core.storage import Change, Delete, Equals, Put
from reach_schedule.timetable import Timetable

KEPT_TICKS = 20

# Two records, each with a field for every schedule.
_PROGRESS = keys.of_plugin("schedules", "progress")
_SEEN = keys.of_plugin("schedules", "seen")


class Tick(Struct, frozen=True):
    """What became of a tick. One that was "missed" also stands for those between it and the next that is listed."""

    at: datetime
    outcome: Literal["submitted", "skipped", "missed"]
    task_id: str | None = None
    reason: str = ""


class Progress(Struct):
    """Every tick up to the time `decided_until` has had its outcome. `ticks` are the latest, newest first."""

    timetable: Timetable
    decided_until: float
    last_run: Tick | None = None
    ticks: list[Tick] = []

    def add(self, tick: Tick) -> None:
        self.decided_until = tick.at.timestamp()
        self.ticks = [tick, *self.ticks][:KEPT_TICKS]
        if tick.task_id:
            self.last_run = tick

    async def last_task(self, reach: Reach) -> TaskStatus | None:
        """`None` if there has been none, or retention has deleted it."""
        if not self.last_run or not self.last_run.task_id:
            return None
        try:
            return await reach.task(self.last_run.task_id).status()
        except NotFound:
            return None


class Reading:
    """A schedule's progress as it was read. It has none until a worker has started with it."""

    def __init__(self, host: Host, name: str, stored: bytes | None) -> None:
        self._host = host
        self._field = _field(name)
        self._stored = stored
        self.progress = json.decode(stored, type=Progress) if stored else None

    @classmethod
    async def of(cls, host: Host, name: str) -> "Reading":
        [stored] = await host.store.pick([(_PROGRESS, _field(name))])
        return cls(host, name, stored)

    def change_to(self, progress: Progress) -> Change:
        """A change that is refused if anyone has stored other progress since this reading."""
        puts = Put(_PROGRESS, {self._field: json.encode(progress)}), _sighting(self._host, [self._field])
        return Change([Equals(_PROGRESS, self._field, self._stored)], list(puts), [])


async def forget_removed(host: Host, names: Collection[str], *, after: float) -> None:
    """Note that this worker has these schedules, and delete those that no worker has had for `after` seconds.

    Workers may differ in their configuration, so it is not enough that this one lacks a schedule.
    """
    if fields := [_field(name) for name in names]:
        await host.apply(Change([], [_sighting(host, fields)], []), urgent=False)
    [seen] = await host.store.read([_SEEN])
    for field, time in seen.items():
        if field not in fields and float(time) < host.now() - after:
            deletion = Change([Equals(_SEEN, field, time)], [Delete(_PROGRESS, [field]), Delete(_SEEN, [field])], [])
            await host.apply(deletion, urgent=False)


def _sighting(host: Host, fields: list[str]) -> Put:
    return Put(_SEEN, dict.fromkeys(fields, str(host.now()).encode()))


def _field(name: str) -> str:
    """Any text, as a name that is safe in every store."""
    return name.encode().hex()
