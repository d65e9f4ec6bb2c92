"""Numbers and dates, whose spelling differs from place to place. A column as a whole shows which one it uses."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Generic, TypeVar

from reach_tables.dates import read_date

_T = TypeVar("_T")

_BY_DECIMAL_MARK = {
    ".": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, '’]\d{3})+)(?:\.\d+)?(?:[eE][+-]?\d{1,2})?"),
    ",": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[. '’]\d{3})+)(?:,\d+)?(?:[eE][+-]?\d{1,2})?"),
}
_LONGEST = 80


class Spelling(Generic[_T]):
    """`ways` each read a cell, or give `None`. Every cell of the column is studied before any is read."""

    def __init__(self, what: str, example: str, ways: list[Callable[[str], _T | None]]) -> None:
        self._what = what
        self._example = example
        self._all_ways = self._ways = ways

    def study(self, text: str) -> None:
        """Rule out the ways that cannot read this cell, unless that leaves none."""
        if len(self._ways) > 1 and len(text) <= _LONGEST:
            self._ways = [way for way in self._ways if way(text) is not None] or self._ways

    def fits(self, text: str) -> bool:
        """Whether any way can read this cell, whatever the rest of the column is like."""
        return bool(self._readings(text, self._all_ways))

    def read(self, text: str) -> _T:
        if len(readings := self._readings(text, self._ways)) == 1:
            return readings.pop()
        if readings:
            problem = f"can be read as more than one {self._what}, and the rest of the column does not tell which"
        elif self.fits(text):
            problem = f"is spelt in another way than the {self._what}s above it"
        else:
            problem = f"cannot be read as a {self._what}"
        raise ValueError(f"{text[:40]!r} {problem}: write it like {self._example}")

    def _readings(self, text: str, ways: list[Callable[[str], _T | None]]) -> set[_T]:
        return {reading for way in ways if len(text) <= _LONGEST and (reading := way(text)) is not None}


class Numbers(Spelling[float | str]):
    """With `exact`, a number comes as text such as `1234.50`, from which a `Decimal` loses no digit."""

    def __init__(self, *, whole: bool, exact: bool) -> None:
        what, example = ("whole number", "1234") if whole else ("number", "1234.5")
        way: Callable[..., float | str | None] = _plain_number if exact else partial(_number, whole=whole)
        super().__init__(what, example, [partial(way, mark=mark) for mark in ".,"])
        self._is_whole = whole

    def read(self, text: str) -> float | str:
        """With nothing to the contrary in its column, `1.234` is what it is in JSON."""
        is_plain = len(self._ways) > 1 and not self._is_whole and "," not in text
        readings = self._readings(text, self._ways[:1]) if is_plain else None
        return readings.pop() if readings else super().read(text)


class Dates(Spelling[datetime]):
    def __init__(self) -> None:
        super().__init__("date", "2027-01-31", [partial(read_date, day_first=first) for first in (False, True)])


def _plain_number(text: str, *, mark: str) -> str | None:
    """Without the marks between thousands, and with a point in place of the decimal mark."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if not re.search(r"\d", text) or not _BY_DECIMAL_MARK[mark].fullmatch(text):
        return None
    return re.sub(rf"[^\deE+\-{mark}]", "", text).replace(mark, ".")


def _number(text: str, *, mark: str, whole: bool) -> float | None:
    if not (plain := _plain_number(text, mark=mark)):
        return None
    with suppress(ValueError):
        return int(plain)
    with suppress(ValueError):
        if not whole or float(plain).is_integer():
            return float(plain)
    return None
