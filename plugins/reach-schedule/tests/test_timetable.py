from datetime import datetime

import pytest
from reach_schedule.timetable import Timetable


@pytest.mark.parametrize("cron", ["30 2 * * *", "0,30 1-3 * * *", "0 * * * *", "*/20 2 * * *"])
@pytest.mark.parametrize(
    ("zone", "midnight"),
    [
        ("Europe/Berlin", "2031-03-30T00:00+01:00"),
        ("Europe/Berlin", "2031-10-26T00:00+02:00"),
        ("America/New_York", "2031-11-02T00:00-04:00"),
    ],
)
def test_the_ticks_are_the_same_from_whatever_moment_they_are_counted(cron, zone, midnight):
    timetable, start = Timetable(cron, zone), datetime.fromisoformat(midnight).timestamp()
    ticks = [timetable.first_after(start)]
    while ticks[-1].timestamp() < start + 6 * 3600:
        ticks.append(timetable.first_after(ticks[-1].timestamp()))
    for moment in (start + 600 * step + shift for step in range(1, 30) for shift in (-0.5, 0)):
        past = [tick for tick in ticks if tick.timestamp() <= moment]
        assert timetable.first_after(moment) == ticks[len(past)]
        assert timetable.last_between(start, moment) == (past[-1] if past else None)


def test_the_last_of_many_millions_of_ticks_is_found():
    end = datetime.fromisoformat("2031-05-06T07:08:09Z").timestamp()
    assert Timetable("* * * * *", "UTC").last_between(0, end).isoformat() == "2031-05-06T07:08:00+00:00"
