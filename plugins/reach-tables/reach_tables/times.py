"""A time of day, as people type it."""

import re
import unicodedata
from datetime import time

from reach_tables.months import half_of_day

_CLOCK = re.compile(
    r"(?P<before>[^\W\d]*) ?(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)? ?(?P<after>\D*)"
)
_ISO = re.compile(r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)|\d\d:\d\d:\d\d[.,]\d+")


def iso_time(text: str) -> str | None:
    """`17:20:00` for `17:20`, `5:20 PM` or `下午5:20`. `None` for what is no time, such as a bare number."""
    if _ISO.fullmatch(text):
        return text
    if not (clock := _CLOCK.fullmatch(unicodedata.normalize("NFKC", text))):
        return None
    hour = int(clock["hour"])
    if word := clock["before"] + clock["after"]:
        half = half_of_day(word)
        if not half or hour > 12:
            return None
        hour = hour % 12 + (12 if half == "pm" else 0)
    elif not clock["minute"]:
        return None
    try:
        return time(hour, int(clock["minute"] or 0), int(clock["second"] or 0)).isoformat()
    except ValueError:
        return None
