"""Works out the expected result in full, once the output is known. The comparison and the judge both get that.

It differs from the output only where the output is wrong. A field that it leaves out comes from the output, and a value
that means the same as the output's, as the decimals 12.5 and 12.50 do, takes the output's spelling.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from msgspec import json
from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from reach_eval.differences import is_same
from reach_eval.pairing import pair_up
from reach_eval.single_values import parsed
from reach_eval.stored_bytes import spellings_of

_WITH_SEVERAL_SPELLINGS = (Decimal, date, time, timedelta, UUID)


class CannotCompare(Exception):
    """The expected result does not say enough to tell a right output from a wrong one."""


def in_full(expected: Any, output: Any, typed: Any) -> Any:
    """`output` is plain JSON, and `typed` is the same as the agent's caller gets it."""
    if isinstance(typed, RootModel):
        return in_full(expected, output, typed.root)
    if is_same(expected, output):
        return output
    if isinstance(typed, bytes | bytearray):
        return output if expected in spellings_of(typed) else expected
    if isinstance(expected, dict) and isinstance(output, dict):
        return _record_in_full(expected, output, typed)
    if isinstance(expected, list) and isinstance(output, list):
        if isinstance(typed, set | frozenset):
            return _set_in_full(expected, output, typed)
        return _list_in_full(expected, output, typed)
    return output if _means(expected, typed) else expected


def fields_lacking(expected: Any, output: Any) -> Iterator[str]:
    """The expected fields, at any depth, that the output does not have."""
    if isinstance(expected, dict) and isinstance(output, dict):
        for name, value in expected.items():
            if name in output:
                yield from fields_lacking(value, output[name])
            else:
                yield name
    elif isinstance(expected, list) and isinstance(output, list):
        for item, other in zip(expected, output, strict=False):
            yield from fields_lacking(item, other)


def _record_in_full(expected: dict[str, Any], output: dict[str, Any], typed: Any) -> dict[str, Any]:
    if not expected:  # which asks for an empty object, and not for any at all
        return expected
    keys = {name: _stored_key(name, output, typed) for name in expected}
    is_instance = isinstance(typed, BaseModel) or is_dataclass(typed)
    if is_instance and not output.keys() >= set(keys.values()):  # it is another member of a union
        return expected
    parts = _parts(output, typed)
    result = dict(output)
    for name, key in keys.items():
        result[key] = in_full(expected[name], output.get(key), parts.get(name))
    return result


def _list_in_full(expected: list[Any], output: list[Any], typed: Any) -> list[Any]:
    """Items are held against each other by position. Those past the output's end stay as they are."""
    has_typed_items = isinstance(typed, list | tuple | deque) and len(typed) == len(output)
    filled = list(map(in_full, expected, output, typed if has_typed_items else output))
    return filled + expected[len(filled) :]


def _set_in_full(expected: list[Any], output: list[Any], typed: set[Any] | frozenset[Any]) -> list[Any]:
    if Counter(map(json.encode, expected)) == Counter(map(json.encode, output)):
        return output
    members = list(typed)
    plain = [_as_plain_json(member) for member in members]

    def matches(item: int, member: int) -> bool:
        return is_same(in_full(expected[item], plain[member], members[member]), plain[member])

    member_of = pair_up(expected, plain, matches)
    if len(member_of) == len(expected) == len(output):
        return output
    left_over = sorted(set(range(len(members))).difference(member_of.values()))
    unmatched = [item for item in range(len(expected)) if item not in member_of]
    member_of.update(zip(unmatched, left_over, strict=False))  # so that a judge gets whole records for these too
    result = list(expected)
    for item, member in member_of.items():
        result[item] = in_full(expected[item], plain[member], members[member])
    return result


def _as_plain_json(member: Any) -> Any:
    """A model would write its own bytes as UTF-8, which not all bytes are."""
    if isinstance(member, BaseModel):
        with suppress(ValueError):
            return member.model_dump(mode="json", by_alias=False, round_trip=True)
        member = member.model_dump(by_alias=False, round_trip=True)
    return to_jsonable_python(member, by_alias=False, round_trip=True, bytes_mode="base64")


def _means(expected: Any, typed: Any) -> bool:
    plain = typed.value if isinstance(typed, Enum) else typed
    if plain is not None and is_same(expected, plain):  # a serialiser has spelt the output in another way
        return True
    if not (isinstance(typed, _WITH_SEVERAL_SPELLINGS) and isinstance(expected, str | int | float)):
        return False
    value = parsed(expected, type(typed))
    if isinstance(typed, datetime | time) and typed.tzinfo and value is not None and not value.tzinfo:
        raise CannotCompare(
            "an expected time has no zone, and the output's has one: add it, as in 17:20Z or 17:20+01:00"
        )
    return bool(value == typed)


def _stored_key(name: str, output: dict[str, Any], typed: Any) -> str:
    """A field is stored under its alias if its class could not read it back by its name."""
    field = getattr(type(typed), "__pydantic_fields__", {}).get(name)
    if name not in output and field and isinstance(field.validation_alias, str):
        return field.validation_alias
    return name


def _parts(output: dict[str, Any], typed: Any) -> dict[str, Any]:
    if is_dataclass(typed):
        return {field.name: getattr(typed, field.name, None) for field in fields(typed)}
    if isinstance(typed, Mapping) and typed.keys() != output.keys():  # keys such as numbers are text in JSON
        return dict(zip(output, typed.values(), strict=False))
    return dict(typed) if isinstance(typed, BaseModel | Mapping) else {}
