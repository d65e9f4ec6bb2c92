"""Labels as text, NAME=VALUE, and their values and sessions' names as they are written in a box."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec import DecodeError, json

from reach_core import UsageError

_OF_ONE_RUN = ("batch", "schedule", "scheduled_at")
"""Plugins set these. A task that copied them would pass for a row of that batch, or for that run of a schedule."""


def read_typed(text: str) -> str:
    """Spaces around it mean nothing. In double quotes it is JSON, which can hold any text."""
    with suppress(DecodeError):
        return json.decode(text, type=str)
    return text.strip()


def as_typed(text: str) -> str:
    """What a box for one line must hold for `read_typed` to give this text."""
    return text if text.isprintable() and read_typed(text) == text else json.encode(text).decode()


def read_labels(pairs: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"write a label as NAME=VALUE, not as {pair[:80]!r}")
        if labels.setdefault(name, value) != value:
            raise UsageError(f"the label {name[:80]!r} is given twice, and a task has one value for it")
    return labels


def read_typed_labels(lines: Iterable[str]) -> dict[str, str]:
    """As a person types them: empty lines, and spaces around a name or a value, mean nothing."""
    return read_labels("=".join(map(read_typed, line.split("=", 1))) for line in lines if line.strip())


def for_next_turn(labels: Mapping[str, str]) -> str:
    """Those that the next task of a session should have too, one to a line."""
    return "\n".join(f"{name}={as_typed(value)}" for name, value in labels.items() if name not in _OF_ONE_RUN)
