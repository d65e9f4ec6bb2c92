"""The values in an expected result that are neither records nor lists: how they are spelt, and what they may be."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from msgspec import json
from pydantic import TypeAdapter, ValidationError
from reach_tables import Layout, Row, layout_for

from reach_eval.differences import is_same
from reach_eval.schemas import DECIMAL, Schema, options_of, takes_any_text, takes_anything

_FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
_JSON_TYPES = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    type(None): ("null",),
}
_IN_WORDS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "an object",
    "string": "text",
    "date": "a date such as 2027-01-31",
    "date-time": "a date and time such as 2027-01-31T17:20",
    "time": "a time such as 17:20",
    "duration": "a duration such as PT90S",
    "uuid": "a UUID",
}


class Spellings:
    """Reads text in JSON as a cell is read. The values of one field, in all rows, count as a column."""

    def __init__(self) -> None:
        self._columns: dict[tuple[str, bytes], Layout] = {}

    def study(self, value: Any, choices: list[Schema], path: str) -> Any:
        """Every value is studied before any is read. It is returned as it is."""
        if _needs_reading(value, choices):
            self._column(choices, path).study(Row(path, [value.strip()]))
        return value

    def read(self, value: Any, choices: list[Schema], path: str) -> Any:
        """Raises `ValueError` if it is none of the choices."""
        if _needs_reading(value, choices):
            value = self._column(choices, path).payload(Row(path, [value.strip()]))
        return checked(value, choices, path)

    def _column(self, choices: list[Schema], path: str) -> Layout:
        key = path, json.encode(choices)  # the members of a union may each have a field of this name
        if key not in self._columns:
            self._columns[key] = layout_for(schema_for_cells(_single(choices)), None, path)
            self._columns[key].use_header([path])
        return self._columns[key]


def schema_for_cells(choices: list[Schema]) -> Schema:
    """A `Literal` of one value is given as an enum too, so that it can be spelt in any case like other choices."""
    return {"anyOf": [choice | {"enum": options_of(choice)} if "const" in choice else choice for choice in choices]}


def checked(value: Any, choices: list[Schema], path: str) -> Any:
    """Return the value, or raise `ValueError` if it is none of the choices."""
    if not any(_fits(value, choice) for choice in choices):
        raise misfit(value, choices, path)
    return value


def misfit(value: Any, choices: list[Schema], path: str) -> ValueError:
    wanted = " or ".join(dict.fromkeys(map(_in_words, choices)))
    return ValueError(f"{path} is {_shown(value)}, which the agent's result cannot have: write {wanted}")


def parsed(value: Any, kind: type) -> Any:
    """JSON as a value of this type, or `None` if it is none."""
    try:
        return _adapter(kind).validate_json(json.encode(value))
    except ValidationError:
        return None


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _single(choices: list[Schema]) -> list[Schema]:
    return [choice for choice in choices if choice.get("type") not in ("object", "array")]


def _needs_reading(value: Any, choices: list[Schema]) -> bool:
    if not (isinstance(value, str) and value.strip() and _single(choices)):
        return False
    return not any(takes_any_text(choice) or value in options_of(choice) for choice in choices)


def _fits(value: Any, choice: Schema) -> bool:
    if takes_anything(choice):
        return True
    if options := options_of(choice):
        return any(is_same(value, option) for option in options)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if choice["type"] not in _JSON_TYPES.get(type(value), ()):
        return False
    kind = Decimal if DECIMAL in choice else _FORMATS.get(choice.get("format", ""))
    return kind is None or parsed(value, kind) is not None


def _in_words(choice: Schema) -> str:
    if options := options_of(choice):
        return " or ".join(map(_shown, options))
    if DECIMAL in choice:
        return _IN_WORDS["number"]
    return _IN_WORDS.get(choice.get("format", "")) or _IN_WORDS.get(choice.get("type", ""), "another value")


def _shown(value: Any) -> str:
    return json.encode(value).decode()[:60]
