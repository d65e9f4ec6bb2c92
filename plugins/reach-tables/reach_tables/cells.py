"""From a cell to the JSON that a field of the payload takes. What fits no rule here is left to validation."""

import json
from datetime import time
from typing import Any

from reach_tables.decimal_marks import DecimalMarks
from reach_tables.rows import Row
from reach_tables.schemas import Schema, choices_of
from reach_tables.spellings import Dates, Numbers
from reach_tables.times import iso_time

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class CellReader:
    """Reads the cells of one column. A `ValueError` says what is wrong with one."""

    def __init__(self, column: int, schema: Schema, root: Schema) -> None:
        choices = choices_of(schema, root)
        self.column = column
        self._types = {choice.get("type", "any") for choice in choices}
        self._formats = {choice.get("format") for choice in choices}
        self._options = [option for choice in choices for option in choice.get("enum", [])]
        self._takes_text = any(map(_is_free_text, choices))
        self._numbers = None
        if self._types & {"integer", "number"}:
            self._numbers = Numbers(whole="number" not in self._types, exact=self._takes_text)
        self._dates = Dates() if self._formats & {"date", "date-time"} else None

    @property
    def takes_numbers(self) -> bool:
        return self._numbers is not None

    def study(self, row: Row) -> None:
        if (spelling := self._numbers or self._dates) and isinstance(row.value(self.column), str):
            spelling.study(row.cell(self.column))

    def is_blank(self, row: Row) -> bool:
        """JSON's `null` and `""` are values if the field takes them."""
        if not row.has(self.column):
            return True
        if row.value(self.column) is None:
            return self._types.isdisjoint({"null", "any"})
        return not row.cell(self.column) and not self._takes_text

    def blank(self, row: Row) -> str | None:
        """What a blank cell gives a field that has no default."""
        if "null" in self._types:
            return None
        if row.is_json and not row.has(self.column):
            raise ValueError("it is missing")
        if not self._takes_text:
            raise ValueError("it is empty")
        return ""

    def read(self, row: Row, marks: DecimalMarks) -> Any:
        if fault := row.fault(self.column):
            raise ValueError(fault)
        value, text = row.value(self.column), row.cell(self.column)
        if isinstance(value, str):
            if "number" in self._types and self._numbers and self._numbers.fits(text):
                return self._numbers.read_in_file(text, marks)  # also for a `Decimal`, whose schema takes any text too
            return value if self._takes_text else self._from_text(text, marks)
        if value is not None and self._types <= {"string", "null"}:
            return text if self._takes_text else self._from_text(text, marks)
        if "boolean" in self._types and not self._numbers and value in (0, 1):
            return bool(value)
        return value

    def _from_text(self, text: str, marks: DecimalMarks) -> Any:
        if len(alike := [option for option in self._options if str(option).casefold() == text.casefold()]) == 1:
            return alike[0]
        if self._numbers:
            return self._numbers.read_in_file(text, marks)
        if "time" in self._formats and (clock := iso_time(text)):
            return clock
        if self._dates:
            moment = self._dates.read(text)
            is_date = "date-time" not in self._formats and moment.time() == time.min
            return (moment.date() if is_date else moment).isoformat()
        if self._formats - {None} == {"time"}:
            raise ValueError(f"{text[:40]!r} cannot be read as a time: write it like 17:20")
        if "boolean" in self._types:
            return _TRUTHS.get(text.casefold(), text)
        if self._types & {"array", "object"}:
            try:
                return json.loads(text)
            except (ValueError, RecursionError):
                raise ValueError('it is not JSON, such as ["a", "b"] or {"a": 1}') from None
        return text


def _is_free_text(choice: Schema) -> bool:
    return choice.get("type", "string") == "string" and not {"enum", "format"} & choice.keys()
