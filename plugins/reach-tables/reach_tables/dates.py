"""One date, as trackers and spreadsheets spell it in many languages."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from functools import partial

from dateutil import parser  # type: ignore[import-untyped]

from reach_tables.months import half_of_day, month_number

_LONGEST = 80
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAY_OR_MONTH_FIRST = re.compile(r"(\d\d?)([/.-]) ?\d\d?\2")
_NAMED_MONTH = re.compile(r"(\d\d?)[/. -]+(?:de )?(\d{0,2}[^\W\d][^/-]{0,14}?)[/. -]+(?:de )?(\d\d(?:\d\d)?)(?![\d:/])")
_YEAR_FIRST = re.compile(r"(\d{4}) ?[年년.] ?(\d\d?) ?[月월.] ?(\d\d?) ?[日일.]?")
_CLOCK = re.compile(r"(?P<before>[^\W\d]*) ?(?P<time>\d\d?:\d\d(?::\d\d)?) ?(?P<after>\D*)$")
_WHOLE_DATE = re.compile(
    r"""
      \d{4} [/-] \d\d? [/-] \d
    | \d\d? [/.-][ ]? \d\d? [/.-][ ]? \d{4} | \d\d?/\d\d?/\d\d   # 3.1.12 is more likely a version
    | \d\d? [ ] [A-Z][a-z]{2} [ ] \d\d | [A-Z][a-z]{2,8} [ ] \d\d?,? [ ] \d{4}
    """,
    re.VERBOSE,
)

# dateutil takes what a text lacks from a default. Two defaults that give two results show that something is lacking.
_DEFAULT, _OTHER_DEFAULT = datetime(1904, 1, 1), datetime(1908, 3, 3)


def read_date(text: str, *, day_first: bool, ignore_zone_names: bool = False) -> datetime | None:
    """`None` unless the text has a day, a month and a year. `day_first` says whether `01/02/2027` is in February.

    A zone's name gives `None` too, unless names are ignored: CST is in China and in Chicago.
    """
    if len(text) > _LONGEST:
        return None
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    text = _in_english(text)
    numeric = _DAY_OR_MONTH_FIRST.match(text)
    zones = (lambda _, offset: offset) if ignore_zone_names else _require_offset
    parse = partial(parser.parse, text, dayfirst=day_first and bool(numeric), tzinfos=zones)
    try:
        moment: datetime = parse(default=_DEFAULT)
        may_lack_a_part = moment.year == _DEFAULT.year or moment.month == _DEFAULT.month or moment.day == _DEFAULT.day
        if may_lack_a_part and moment != parse(default=_OTHER_DEFAULT):
            return None
    except (ValueError, OverflowError):
        return None
    # dateutil swaps day and month when the order that it was asked for does not fit.
    is_swapped = numeric and int(numeric[1]) != (moment.day if day_first else moment.month)
    return None if is_swapped else moment


def depends_on_day_first(text: str) -> bool:
    """Whether this begins like `01/02/2027`, which is in January in some countries and in February in others."""
    return len(text) <= _LONGEST and bool(_DAY_OR_MONTH_FIRST.match(_in_english(text)))


def looks_like_date(text: str) -> bool:
    """Whether this begins with a day, a month and a year. A bare number does not, though it can be read as a date."""
    return len(text) <= _LONGEST and bool(_WHOLE_DATE.match(_in_english(text)))


def _require_offset(zone: str | None, offset: int | None) -> int | None:
    if zone and offset is None:
        raise ValueError(zone)
    return offset


def _in_english(text: str) -> str:
    """Respell what dateutil cannot read: `03/févr./26 9:10 午後` becomes `03 Feb 26 9:10 pm`."""
    text = unicodedata.normalize("NFKC", text)
    if date := _YEAR_FIRST.match(text):
        text = "{}-{}-{} ".format(*date.groups()) + text[date.end() :]
    elif date := _NAMED_MONTH.match(text):
        day, name, year = date.groups()
        text = f"{day} {_english_month(name)} {year}{text[date.end() :]}"
    clock = _CLOCK.search(text)
    if clock and (word := clock["before"] + clock["after"]) and (half := half_of_day(word)):
        text = f"{text[: clock.start()]} {clock['time']} {half}"
    return text


def _english_month(name: str) -> str:
    if name in _MONTHS:  # most files need no locale data
        return name
    number = month_number(name)
    return _MONTHS[number - 1] if number else name
