"""Reads an expected result by the type of the agent's result, and refuses one that no output could match.

A record may give only some of its fields, at any depth. So the type cannot simply validate it, and its schema is
followed part by part.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import json
from reach_tables import choices_of

from reach_core.extend import suggest
from reach_eval.result_types import ResultType
from reach_eval.schemas import ALIAS, Schema, has_serialiser, takes_anything, takes_bytes
from reach_eval.single_values import Spellings, checked, misfit
from reach_eval.stored_bytes import is_tag

_WHOLE = "expected"

_ReadSingle = Callable[[Any, list[Schema], str], Any]
"""Takes a value that is neither a record nor a list, what it may be, and its path."""


class ExpectedResults:
    """Of one file. Each is studied before any is read, since they show together what `01/02/2027` means."""

    def __init__(self, result_type: ResultType) -> None:
        self._type = result_type
        self._spellings = Spellings()

    def study(self, value: Any) -> None:
        """May raise `ValueError` for a bad value, as reading it will."""
        _Walk(self._type.schema, self._spellings.study).read_whole(value)

    def read(self, value: Any) -> Any:
        """The value as plain JSON, with each field under its name. A `ValueError` says what is wrong with it."""
        return self._read(value, self._spellings.read)

    def check(self, value: Any) -> Any:
        """As `read`, for a value whose spelling is already settled."""
        return self._read(value, checked)

    def _read(self, given: Any, read_single: _ReadSingle) -> Any:
        """What a serialiser writes is tried first, since a cell's rules might take it for another value."""
        with suppress(ValueError):
            return self._follow(_KeepingSerialised(self._type.schema, read_single), given)
        try:
            return self._follow(_Walk(self._type.schema, read_single), given)
        except ValueError:
            if self._type.may_be_anything or self._type.would_store(given):
                return given
            raise

    def _follow(self, walk: "_Walk", given: Any) -> Any:
        value = walk.read_whole(given)
        self._type.check_rules(value, _WHOLE)
        return value


class _Walk:
    """Follows a value through a schema."""

    def __init__(self, root: Schema, read_single: _ReadSingle) -> None:
        self._root = root
        self._read_single = read_single

    def read_whole(self, value: Any) -> Any:
        return self._read(value, self._root, _WHOLE)

    def _read(self, value: Any, schema: Schema | bool, path: str) -> Any:
        choices = choices_of(schema, self._root)
        if any(map(takes_anything, choices)) or (is_tag(value) and any(map(takes_bytes, choices))):
            return value
        if not isinstance(value, dict | list):
            return self._read_single(value, choices, path)
        if not (members := _of_the_same_shape(value, choices)):
            raise misfit(value, choices, path)
        return self._read_as_any_of(value, members, path)

    def _read_as_any_of(self, value: dict[str, Any] | list[Any], members: list[Schema], path: str) -> Any:
        readings: list[Any] = []
        problems: list[str] = []
        for member in members:
            try:
                if isinstance(value, dict):
                    readings.append(self._read_record(value, member, path))
                else:
                    readings.append(self._read_list(value, member, path))
            except ValueError as error:
                problems.append(str(error))
        if not readings:
            raise ValueError("; or ".join(dict.fromkeys(problems)))
        if value in readings:
            return value
        if any(reading != readings[0] for reading in readings):
            raise ValueError(f"{path} reads differently for each type that it fits: give a field that tells them apart")
        return readings[0]

    def _read_record(self, record: dict[str, Any], schema: Schema, path: str) -> dict[str, Any]:
        fields: dict[str, Any] = schema.get("properties", {})
        if not record and _always_has_fields(schema):
            raise ValueError(f"{path} gives no field: give at least one of {', '.join(fields)}")
        of_other_keys = _schema_of_other_keys(schema)
        result = {}
        for key, value in record.items():
            name = _field_name(key, fields)
            if name in result:
                raise ValueError(f"{path} gives {name!r} twice, by its name and by its alias: delete one")
            if name in fields:
                result[name] = self._read(value, fields[name], f"{path}.{name}")
            elif of_other_keys is not False:
                result[name] = self._read(value, of_other_keys, f"{path}.*")
            else:
                hint = suggest(key, fields) or f": it has {', '.join(fields)}"
                raise ValueError(f"{path} has the field {key!r}, which the agent's result lacks{hint}")
        return result

    def _read_list(self, items: list[Any], schema: Schema, path: str) -> list[Any]:
        if len(items) < schema.get("minItems", 0):
            raise ValueError(f"{path} is too short: give at least {schema['minItems']} items")
        if len(items) > schema.get("maxItems", len(items)):
            raise ValueError(f"{path} is too long: give at most {schema['maxItems']} items")
        of_a_tuple = schema.get("prefixItems", [])
        result = []
        for position, item in enumerate(items):
            if position < len(of_a_tuple):
                result.append(self._read(item, of_a_tuple[position], f"{path}[{position}]"))
            else:
                result.append(self._read(item, schema.get("items", True), f"{path}[]"))
        if schema.get("uniqueItems") and _has_repeats(result):
            raise ValueError(f"{path} is a set, and holds a value twice: delete one")
        return result


class _KeepingSerialised(_Walk):
    """Leaves as it is each value that a user's serialiser writes, since the schema does not say how that is spelt."""

    def _read(self, value: Any, schema: Schema | bool, path: str) -> Any:
        choices = choices_of(schema, self._root)
        if not any(map(has_serialiser, choices)):
            return super()._read(value, schema, path)
        if isinstance(value, dict | list) and _of_the_same_shape(value, choices):  # its fields can still be checked
            return _Walk(self._root, self._read_if_plain)._read(value, schema, path)
        return self._read_if_plain(value, choices, path)

    def _read_if_plain(self, value: Any, choices: list[Schema], path: str) -> Any:
        """`Yes` for a boolean means the same however it is spelt. A number's own serialiser may scale it."""
        if isinstance(value, str):
            with suppress(ValueError):
                read = self._read_single(value, choices, path)
                is_plain_number = isinstance(read, int | float) and str(read) == value
                if isinstance(read, bool) or (is_plain_number and not any(map(has_serialiser, choices))):
                    return read
        return value


def _of_the_same_shape(value: dict[str, Any] | list[Any], choices: list[Schema]) -> list[Schema]:
    json_type = "object" if isinstance(value, dict) else "array"
    return [choice for choice in choices if choice.get("type") == json_type]


def _always_has_fields(schema: Schema) -> bool:
    fields = schema.get("properties", {}).values()
    return bool(schema.get("required")) or any(isinstance(field, dict) and "default" in field for field in fields)


def _schema_of_other_keys(schema: Schema) -> Schema | bool:
    """`False` for a class with a fixed list of fields."""
    is_open = "properties" not in schema or "patternProperties" in schema
    of_other_keys: Schema | bool = schema.get("additionalProperties", is_open)
    return of_other_keys


def _field_name(key: str, fields: dict[str, Any]) -> str:
    if key in fields:
        return key
    return next((name for name, field in fields.items() if isinstance(field, dict) and field.get(ALIAS) == key), key)


def _has_repeats(items: list[Any]) -> bool:
    """Records do not count, since they may differ in the fields that they leave out."""
    values = [json.encode(item) for item in items if not isinstance(item, dict)]
    return len(set(values)) < len(values)
