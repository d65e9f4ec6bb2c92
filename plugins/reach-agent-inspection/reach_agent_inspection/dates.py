"""The column that says when tickets were created. Only their order matters to an inspection."""

import re
from datetime import UTC, datetime, timedelta

from reach_tables import depends_on_day_first, read_date

_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def read_dates(cells: dict[str, str], day_first: bool | None) -> dict[str, datetime]:
    """Read cells, keyed by their place in the file. The column as a whole settles whether 01/02 is in January."""
    unsure = next((place for place, text in cells.items() if depends_on_day_first(text)), None)
    readings, errors = [], []
    for choice in (False, True) if unsure and day_first is None else (bool(day_first),):
        try:
            readings.append({place: _read_cell(place, text, choice) for place, text in cells.items()})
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
