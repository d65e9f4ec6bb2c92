"""Where two outputs differ."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, json

from reach_core import Agent, InvalidPayload

WHOLE = "(the output)"
_ABSENT = object()


def are_equal_as_typed(agent: Agent[Any, Any], before: Any, after: Any) -> bool:
    """Whether they hold the same in another order, and that order means nothing, as in a set."""
    old, new = json.encode(before), json.encode(after)
    if Counter(old) == Counter(new):  # the same characters, so decoding cannot hide a field that the type lacks
        with suppress(InvalidPayload):
            return bool(agent.output.decode(old, "it") == agent.output.decode(new, "it"))
    return False


def changed_fields(before: Any, after: Any, *, is_expected: bool) -> list[str]:
    """Their dotted paths. A list counts as one field. Of an expected result, only the fields that it gives count."""
    if (
        is_expected and isinstance(before, str) and not isinstance(after, str)
    ):  # a cell, where the result declares no type
        with suppress(DecodeError):
            before = json.decode(before.lower() if isinstance(after, bool) else before)
    elif (
        is_expected and isinstance(before, int | float) and isinstance(after, str)
    ):  # which a workbook has made a number
        before = json.encode(before).decode()
    return [".".join(path) or WHOLE for path in _paths(before, after, is_expected)]


def _paths(before: Any, after: Any, is_expected: bool) -> Iterator[tuple[str, ...]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before if is_expected and before else before | after:
            for path in _paths(before.get(name, _ABSENT), after.get(name, _ABSENT), is_expected):
                yield name, *path
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield ()
