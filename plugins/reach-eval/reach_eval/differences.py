"""Where two outputs differ."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import json

from reach_core import Agent, InvalidPayload
from reach_eval.stored_bytes import is_tag

WHOLE = "(the output)"
_ABSENT = object()


def are_equal_as_typed(agent: Agent[Any, Any], before: Any, after: Any) -> bool:
    """Whether they hold the same in another order, and that order means nothing, as in a set."""
    old, new = json.encode(before), json.encode(after)
    if Counter(old) == Counter(new):  # the same characters, so decoding cannot hide a field that the type lacks
        with suppress(InvalidPayload):
            return bool(agent.output.decode(old, "it") == agent.output.decode(new, "it"))
    return False


def changed_fields(before: Any, after: Any) -> list[str]:
    """Their dotted paths. A list counts as one field."""
    return [".".join(path) or WHOLE for path in _paths(before, after)]


def is_same(before: Any, after: Any) -> bool:
    """As `==` for plain JSON, except that `true` is not 1, at any depth."""
    if isinstance(before, dict) and isinstance(after, dict):
        return before.keys() == after.keys() and all(is_same(before[name], after[name]) for name in before)
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(is_same, before, after))
    return bool(before == after) and isinstance(before, bool) == isinstance(after, bool)


def _paths(before: Any, after: Any) -> Iterator[tuple[str, ...]]:
    if isinstance(before, dict) and isinstance(after, dict) and not (is_tag(before) or is_tag(after)):
        for name in before | after:
            for path in _paths(before.get(name, _ABSENT), after.get(name, _ABSENT)):
                yield name, *path
    elif not is_same(before, after):
        yield ()
