"""Bytes in stored JSON, which are either tagged or plain text."""

from base64 import b64encode, urlsafe_b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import json

from reach_core import Config
from reach_core.extend import BYTES_TAG, Codec


def is_tag(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {BYTES_TAG} and isinstance(value[BYTES_TAG], str)


def spellings_of(data: bytes | bytearray) -> list[Any]:
    """The JSON that may stand for these bytes."""
    as_text = data.decode(errors="surrogateescape")  # no valid text equals this if the bytes are not UTF-8
    return [{BYTES_TAG: b64encode(data).decode()}, urlsafe_b64encode(data).decode(), as_text]


def as_stored_anew(data: bytes, codecs: Iterable[Codec], config: Config) -> Iterator[Any]:
    """What each of these types that can read the JSON would store for it."""
    for codec in codecs:
        with suppress(Exception):  # a validator may raise anything
            yield json.decode(codec.encode(codec.decode(data, "it"), "it", config.limits))


def with_tagged_bytes(data: bytes, codecs: Iterable[Codec], config: Config) -> Any:
    """The JSON's value with its bytes in one form, whichever they were stored in."""
    value = json.decode(data)
    return with_tags(value, next(as_stored_anew(data, codecs, config), value))


def with_tags(value: Any, stored_anew: Any) -> Any:
    """The value, with its bytes spelt as its type spells them today: as tags, or as text.

    `stored_anew` is the value after its type has read and stored it, which shows where the bytes are. Nothing else is
    taken from there, since today's type may have dropped a field or changed a value.
    """
    if isinstance(value, dict) and isinstance(stored_anew, dict):
        return {name: with_tags(part, stored_anew.get(name)) for name, part in value.items()}
    old, new = Counter(_single_values(value)), Counter(_single_values(stored_anew))
    lost, gained = old - new, new - old
    is_respelt = lost.total() == gained.total() and (_are_tags(gained) or _are_tags(lost))
    return stored_anew if is_respelt else value


def _are_tags(values: Counter[bytes]) -> bool:
    return bool(values) and all(is_tag(json.decode(each)) for each in values)


def _single_values(value: Any) -> Iterator[bytes]:
    """The JSON of each key, and of each value that is neither a record nor a list."""
    if isinstance(value, list):
        for item in value:
            yield from _single_values(item)
    elif isinstance(value, dict) and not is_tag(value):
        yield from _single_values([*value.keys(), *value.values()])
    else:
        yield json.encode(value)
