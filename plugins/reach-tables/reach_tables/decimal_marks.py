"""What a whole file shows of its decimal mark, for a column of numbers such as `1.250` that shows nothing itself."""

import re

from reach_tables.numerals import MARKS, amounts
from reach_tables.rows import Row

_DIGIT_AFTER_MARK = re.compile(r"[.,]\d")
_DATE_WITH_POINTS = re.compile(r"\d\d?\. ?\d\d?\. ?(?:19|20)\d\d\b")


class DecimalMarks:
    """`number_columns` are those that are known to hold numbers. Every row is studied before `verdict` is asked."""

    def __init__(self, number_columns: set[int]) -> None:
        self._number_columns = number_columns
        self._possible: dict[int, set[str]] = {}
        """By column, the marks with which all its cells so far are numbers."""
        self._has_semicolons = False
        self._has_dates_with_points = False

    def study(self, row: Row) -> None:
        self._has_semicolons = row.separator == ";"
        for column, cell in enumerate(row.cells):
            is_ruled_out = self._possible.get(column) == set()
            if not is_ruled_out and isinstance(row.value(column), str) and _DIGIT_AFTER_MARK.search(cell):
                self._possible[column] = self._possible.get(column, set(MARKS)) & amounts(cell).keys()
                if _DATE_WITH_POINTS.match(cell):
                    self._has_dates_with_points = True

    def verdict(self) -> str:
        """The decimal mark. If the file leaves it in doubt, a `ValueError` says what does.

        It is the point, unless the file has habits of countries that use a comma. One such habit only raises a
        doubt: `1,2` may be a list, and some people choose semicolons. It takes both to settle on the comma.
        """
        with_commas, with_points = self._columns_with(","), self._columns_with(".")
        if with_commas and self._has_semicolons and not with_points:
            return ","
        if with_commas:
            raise ValueError(f"column {min(with_commas) + 1} has decimal commas")
        if with_points & self._number_columns:  # in any other column, `2.1` may be a version or a chapter
            return "."
        if self._has_semicolons:
            raise ValueError("files with semicolons often have a point between thousands")
        if self._has_dates_with_points:
            raise ValueError("files with dates like 31.01.2027 often have a point between thousands")
        return "."

    def _columns_with(self, mark: str) -> set[int]:
        return {column for column, marks in self._possible.items() if marks == {mark}}
