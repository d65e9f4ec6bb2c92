"""From a cell to the JSON that a field of the payload takes. The agent's type judges what fits no rule here."""

import json
import re
from contextlib import suppress
from datetime import datetime, time
from typing import Any

from dateutil import parser  # type: ignore[import-untyped]
from reach_tables import Row

Schema = dict[str, Any]

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NUMBERS = {
    ".": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, '’\xa0\u202f]\d{3})+)(?:\.\d+)?(?:[eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[. '’\xa0\u202f]\d{3})+)(?:,\d+)?(?:[eE][+-]?\d+)?"),
}
"""By decimal mark."""
_LONGEST_DATE = 80


def choices_of(schema: Schema, root: Schema) -> list[Schema]:
    """The members of a union, with their references followed."""
    if "$ref" in schema:
        return choices_of(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}), root)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for member in members for choice in choices_of(member, root)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    return [schema]


class CellReader:
    """Reads the cells of one column. A `ValueError` says what is wrong with one."""

    def __init__(self, column: int, schema: Schema, root: Schema) -> None:
        choices = choices_of(schema, root)
        self.column = column
        self._types = {choice.get("type", "any") for choice in choices}
        self._formats = {choice.get("format") for choice in choices if choice.get("type") == "string"}
        self._options = [option for choice in choices for option in choice.get("enum", [])]
        self._takes_text = any(
            c.get("type", "string") == "string" and not {"enum", "format"} & c.keys() for c in choices
        )
        self._takes_null = bool(self._types & {"null", "any"})
        self._decimal_mark: str | None = None

    def is_blank(self, row: Row) -> bool:
        """JSON's `null` and `""` are values if the field takes them."""
        if not row.has(self.column) or row.cell(self.column):
            return not row.has(self.column)
        return not (self._takes_null if row.value(self.column) is None else self._takes_text)

    def blank(self) -> str | None:
        """What a blank cell gives a field that has no default."""
        if "null" in self._types:
            return None
        if self._takes_text:
            return ""
        raise ValueError("it is empty")

    def read(self, row: Row) -> Any:
        value, text = row.value(self.column), row.cell(self.column)
        if not isinstance(value, str):
            return self._from_text(text) if value is not None and self._types <= {"string", "null"} else value
        return value if self._takes_text else self._from_text(text)

    def _from_text(self, text: str) -> Any:
        if self._takes_text or text in self._options:
            return text
        if len(alike := [option for option in self._options if str(option).casefold() == text.casefold()]) == 1:
            return alike[0]
        if self._types & {"integer", "number"} and (number := self._number(text)) is not None:
            return number
        if "boolean" in self._types and text.casefold() in _TRUTHS:
            return _TRUTHS[text.casefold()]
        if self._formats & {"date", "date-time"}:
            moment = _moment(text)
            is_date = "date-time" not in self._formats and moment.time() == time.min
            return (moment.date() if is_date else moment).isoformat()
        if self._types & {"array", "object"}:
            with suppress(ValueError, RecursionError):
                return json.loads(text)
            raise ValueError('it is not JSON, such as ["a", "b"] or {"a": 1}')
        return text

    def _number(self, text: str) -> float | None:
        """A column has one decimal mark: the one that its first number with a point or a comma shows."""
        if not (marks := [mark for mark, number in _NUMBERS.items() if number.fullmatch(text)]):
            return None
        if "." in text or "," in text:
            if not self._decimal_mark and len(marks) > 1 and "," in text:
                raise ValueError(f"the comma in {text} may mark thousands or decimals: write it as 1234 or 1.234")
            self._decimal_mark = self._decimal_mark or marks[0]
            if self._decimal_mark not in marks:
                raise ValueError(f"{text} has another decimal mark than the numbers above it")
        mark = self._decimal_mark or "."
        plain = re.sub(rf"[^\deE+\-{mark}]", "", text).replace(mark, ".")
        with suppress(ValueError):
            return int(plain) if plain.lstrip("+-").isdecimal() else float(plain)
        return None


def _moment(text: str) -> datetime:
    """A date must come out the same with the day or the month first, and whatever would fill in its missing parts."""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    orders = [False] if re.match(r"\d{4}", text) else [False, True]
    readings: set[datetime] = set()
    if len(text) <= _LONGEST_DATE:
        with suppress(ValueError, OverflowError):
            readings = {
                parser.parse(text, dayfirst=day_first, default=default, tzinfos=_offset)
                for day_first in orders
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
            }
    if len(readings) != 1:
        problem = "can be read as more than one date" if readings else "cannot be read as a date"
        raise ValueError(f"{text[:40]!r} {problem}: write it like 2027-01-31")
    return readings.pop()


def _offset(zone: str | None, offset: int | None) -> int | None:
    if zone and offset is None:  # such as CST, which is in China and in Chicago
        raise ValueError(zone)
    return offset
