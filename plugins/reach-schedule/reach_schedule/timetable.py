"""When a cron expression ticks.

When the clocks go back, Python takes the two 02:30s of a zone for equal. So every time that leaves this module has a
fixed offset from UTC instead of the zone, and compares as the instant that it is.
"""

from bisect import bisect_right
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec import Struct


class Timetable(Struct, frozen=True):
    cron: str
    zone: str

    def first_after(self, time: float) -> datetime:
        ticks = CronSim(self.cron, datetime.fromtimestamp(int(time), ZoneInfo(self.zone)))
        # Started in an hour that is being repeated, cronsim begins with ticks from the first time round.
        tick = next(tick for tick in ticks if tick.timestamp() > time)
        return tick.replace(tzinfo=timezone(tick.utcoffset() or timedelta()), fold=0)

    def last_between(self, start: float, end: float) -> datetime | None:
        """The last tick after `start` and no later than `end`. It is quick however many there are."""
        seconds = range(int(start), int(end) + 1)
        count = bisect_right(seconds, end, key=lambda second: self.first_after(second).timestamp())
        return self.first_after(seconds[count - 1]) if count else None
