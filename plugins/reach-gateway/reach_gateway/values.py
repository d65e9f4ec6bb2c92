"""Turns what old code takes and returns into values that need no type to be stored: plain JSON, and bytes."""

import dataclasses
from collections import deque
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

_KEPT = frozenset({str, int, float, bool, bytes, type(None)})


class NotPlain(ValueError):
    """Something in the value has no plain form. The message follows the value's name."""


def as_plain(value: Any) -> Any:
    """Raises `NotPlain` if there is no such form."""
    if type(value) in _KEPT:
        return value
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, dict):
        plain = {_as_key(key): as_plain(item) for key, item in value.items()}
        if len(plain) < len(value):
            raise NotPlain('holds a dict with two keys that would become the same text, as 1 and "1" do')
        return plain
    if isinstance(value, list | tuple | set | frozenset | deque | Iterator):
        return [as_plain(item) for item in value]
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__pydantic_serializer__"):
        return {field.name: as_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return _as_json(value)


def _as_key(key: object) -> object:
    if type(key) is str or isinstance(key, bytes):
        return key
    [text] = _as_json({key: None})
    return text


def _as_json(value: object) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=_as_list)


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    raise NotPlain(f"holds a {type(value).__name__}, which has no JSON form")
