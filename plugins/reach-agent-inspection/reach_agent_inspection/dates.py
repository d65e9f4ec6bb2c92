"""The column that says when tickets were created. Only their order matters to an inspection."""

import re
from datetime import UTC, datetime, timedelta

from reach_tables import depends_on_day_first, read_date

Dates = dict[str, datetime]

_SHORT_NUMBERS = re.compile(r"\d\d([/.-])\d\d?\1\d\d?\b")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def read_dates(cells: dict[str, str], day_first: bool | None) -> Dates:
    """Read cells, keyed by their place in the file. The column as a whole settles whether 01/02 is in January."""
    unsure = next((place for place, text in cells.items() if depends_on_day_first(text)), None)
    if not unsure or day_first is not None:
        return _read_column(cells, bool(day_first))
    readings, errors = [], []
    for choice in False, True:
        try:
            readings.append(_read_column(cells, choice))
        except ValueError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if _order(readings[0]) != _order(readings[-1]):
        raise ValueError(
            f"{unsure}: {cells[unsure]!r} may be day first or month first, which changes the order of the tickets;"
            " set day_first = true or false under [inspection]"
        )
    # Either reading gives the same report. The likelier one has its dates closer together.
    dates = min(readings, key=_spread)
    if (other := _with_year_first(cells)) and _spread(other) < _spread(dates) and _order(other) != _order(dates):
        raise ValueError(
            f"{unsure}: {cells[unsure]!r} may begin with the year, which changes the order of the tickets; if it does,"
            " write years with four digits, and if not, set day_first = true or false under [inspection]"
        )
    return dates


def _with_year_first(cells: dict[str, str]) -> Dates | None:
    """The dates if `26/02/04` is in 2026, as it is in China and Japan. `None` if the column cannot be read so."""
    if not all(map(_SHORT_NUMBERS.match, cells.values())):
        return None
    try:
        return _read_column({place: f"20{text}" for place, text in cells.items()}, day_first=False)
    except ValueError:
        return None


def _order(dates: Dates) -> list[str]:
    return sorted(dates, key=dates.__getitem__)


def _spread(dates: Dates) -> timedelta:
    return max(dates.values()) - min(dates.values())


def _read_column(cells: dict[str, str], day_first: bool) -> Dates:
    return {place: _read_cell(place, text, day_first) for place, text in cells.items()}


def _read_cell(place: str, text: str, day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # a spreadsheet's count of days
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if re.fullmatch(r"1\d{9}(\d{3})?", text):  # Unix time, in seconds or milliseconds
        return datetime.fromtimestamp(int(text[:10]), UTC)
    if moment := read_date(text, day_first=day_first, ignore_zone_names=True):
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    raise ValueError(
        f"{place}: cannot read {text[:40]!r} as a date; write it like 2027-01-31,"
        ' or set created = "" under [inspection.columns] to do without dates'
    )
