"""A column of dates, as trackers and spreadsheets spell them. Only their order matters to an inspection."""

import re
from datetime import UTC, datetime, timedelta

from dateutil import parser  # type: ignore[import-untyped]

_AMBIGUOUS = re.compile(r"\d\d?([/.-])\d\d?\1\d\d")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_NUMERALS = ("一", "二", "三", "四", "五", "六", "七", "八", "九", "十", "十一", "十二")
_JIRA_MONTHS = {
    f"/{name}月/": f"/{month}/" for number, month in enumerate(_MONTHS) for name in (_NUMERALS[number], number + 1)
}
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


def _read_date(place: str, text: str, day_first: bool) -> datetime:
    try:
        return _parse(text, day_first)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{place}: cannot read {text[:40]!r} as a date; write it like 2027-01-31,"
            ' or set created = "" under [inspection.columns] to take the tickets in the order of the file'
        ) from None


def _parse(text: str, day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if re.fullmatch(r"1\d{9}(\d{3})?", text):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    if not text.isascii():
        text = re.sub(r"/\w+月/", lambda match: _JIRA_MONTHS.get(match[0], match[0]), text)
        text = re.sub(r"(\d+) ?年 ?(\d+) ?月 ?(\d+) ?日", r"\1-\2-\3 ", text).replace("：", ":")
        text = re.sub(r"(.*)([上下])午(.*)", lambda m: f"{m[1]} {m[3]} {'AM' if m[2] == '上' else 'PM'}", text)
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
