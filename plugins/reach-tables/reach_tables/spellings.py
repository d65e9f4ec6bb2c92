"""Numbers and dates, whose spelling differs from place to place. A column as a whole shows which one it uses."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Generic, TypeVar

from reach_tables.dates import read_date
from reach_tables.decimal_marks import DecimalMarks
from reach_tables.numerals import MARKS, plain_number

_T = TypeVar("_T")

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
        way: Callable[..., float | str | None] = plain_number if exact else partial(_number, whole=whole)
        self._by_mark = {mark: partial(way, mark=mark) for mark in MARKS}
        super().__init__(what, example, list(self._by_mark.values()))
        self._is_whole = whole

    def read_in_file(self, text: str, marks: DecimalMarks) -> float | str:
        """As `read`, but where the column leaves `1.250` open, the rest of the file may settle it."""
        if len(self._readings(text, self._ways)) < 2:
            return self.read(text)
        try:
            mark = marks.verdict()
        except ValueError as doubt:
            as_decimal = f"{text.replace(',', '.')}0"
            as_thousands = text.replace(".", "").replace(",", "")
            raise ValueError(
                f"{text!r} can be read as more than one {self._what}, and {doubt}:"
                f" write it as {as_thousands} or as {as_decimal}"
            ) from None
        # The point is only what is assumed. That is too little to go on for `1,250`, or for a whole number `1.000`.
        if mark == "." and (self._is_whole or "," in text):
            return self.read(text)
        return self._readings(text, [self._by_mark[mark]]).pop()


class Dates(Spelling[datetime]):
    def __init__(self) -> None:
        super().__init__("date", "2027-01-31", [partial(read_date, day_first=first) for first in (False, True)])


def _number(text: str, *, mark: str, whole: bool) -> float | None:
    if not (plain := plain_number(text, mark=mark)):
        return None
    with suppress(ValueError):
        return int(plain)
    with suppress(ValueError):
        if not whole or float(plain).is_integer():
            return float(plain)
    return None
