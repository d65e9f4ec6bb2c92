"""Whether two cells may be one cell, saved in two formats."""

from decimal import Decimal
from typing import Any

from reach_tables.dates import looks_like_date, read_date
from reach_tables.numerals import MARKS, plain_number
from reach_tables.records import cell_text
from reach_tables.times import iso_time


def is_same_cell(one: Any, other: Any) -> bool:
    """Each is a `Row.value`. `10.50` in CSV is 10.5 in a workbook, and `31.01.2027` is `2027-01-31`."""
    if one == other:
        return True
    return not _meanings(cell_text(one)).isdisjoint(_meanings(cell_text(other)))


def _meanings(text: str) -> set[object]:
    if text.casefold() in ("true", "false"):
        return {text.casefold()}
    meanings: set[object] = {text, iso_time(text)}
    meanings.update(Decimal(plain) for mark in MARKS if (plain := plain_number(text, mark=mark)))
    if looks_like_date(text):
        meanings.update(read_date(text, day_first=day_first) for day_first in (False, True))
    return meanings - {None}
