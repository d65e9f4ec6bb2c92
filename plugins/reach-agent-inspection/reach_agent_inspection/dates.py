"""A column of dates, as trackers and spreadsheets spell them. Only their order matters to an inspection."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta

from dateutil import parser  # type: ignore[import-untyped]

from reach_agent_inspection.months import half_of_day, month_number

_AMBIGUOUS = re.compile(r"\d\d?([/.-])\d\d?\1\d\d")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_NAMED_MONTH = re.compile(r"(\d\d?)[/. -]+(?:de )?(\d{0,2}[^\W\d][^/-]{0,14}?)[/. -]+(?:de )?(\d\d(?:\d\d)?)(?![\d:/])")
_YEAR_FIRST = re.compile(r"(\d{4}) ?[年년.] ?(\d\d?) ?[月월.] ?(\d\d?) ?[日일.]?")
_CLOCK = re.compile(r"(?P<before>[^\W\d]*) ?(?P<time>\d\d?:\d\d(?::\d\d)?) ?(?P<after>\D*)$")
_WHOLE_DATE = re.compile(
    r"""
      \d{4} [/-] \d\d? [/-] \d
    | \d\d? [/.-] \d\d? [/.-] \d{4} | \d\d?/\d\d?/\d\d   # 3.1.12 is more likely a version
    | \d\d? [ ] [A-Z][a-z]{2} [ ] \d\d | [A-Z][a-z]{2,8} [ ] \d\d?,? [ ] \d{4}
    """,
    re.VERBOSE,
)
LONGEST_DATE = 80
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def read_dates(cells: dict[str, str], day_first: bool | None) -> dict[str, datetime]:
    """Read cells, keyed by their place in the file. The column as a whole settles whether 01/02 is in January."""
    unsure = next((place for place, text in cells.items() if _AMBIGUOUS.match(text)), None)
    readings, errors = [], []
    for choice in (False, True) if unsure and day_first is None else (bool(day_first),):
        try:
            readings.append({place: _read_date(place, text, choice) for place, text in cells.items()})
        except ValueError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if unsure and len({tuple(sorted(dates, key=dates.__getitem__)) for dates in readings}) > 1:
        raise ValueError(
            f"{unsure}: {cells[unsure]!r} may be day first or month first, which changes the order of the tickets;"
            " set day_first = true or false under [inspection]"
        )
    # Either reading gives the same report. The likelier one has its dates closer together.
    return min(readings, key=lambda dates: max(dates.values()) - min(dates.values())) if unsure else readings[0]


def looks_like_date(text: str) -> bool:
    """Whether this begins with a day, a month and a year. A bare number does not, though it can be read as a date."""
    return len(text) <= LONGEST_DATE and bool(_WHOLE_DATE.match(_in_english(text)))


def _read_date(place: str, text: str, day_first: bool) -> datetime:
    try:
        return _parse(text, day_first)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{place}: cannot read {text[:40]!r} as a date; write it like 2027-01-31,"
            ' or set created = "" under [inspection.columns] to do without dates'
        ) from None


def _parse(text: str, day_first: bool) -> datetime:
    if len(text) > LONGEST_DATE:
        raise ValueError(text)
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if re.fullmatch(r"1\d{9}(\d{3})?", text):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    text = _in_english(text)
    ambiguous = _AMBIGUOUS.match(text)
    moment: datetime = parser.parse(
        text,
        default=datetime(2000, 1, 1),
        dayfirst=bool(ambiguous) and day_first,
        tzinfos=lambda _, offset: offset or 0,
    )
    # dateutil swaps day and month when the order it was asked for does not fit.
    if ambiguous and int(text.split(ambiguous[1])[0]) != (moment.day if day_first else moment.month):
        raise ValueError(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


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
