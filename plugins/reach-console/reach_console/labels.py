"""Labels as text: NAME=VALUE."""

from collections.abc import Iterable, Mapping

from reach_core import UsageError

_OF_ONE_RUN = ("batch", "schedule", "scheduled_at")
"""Plugins set these. A task that copied them would pass for a row of that batch, or for that run of a schedule."""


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
    return read_labels("=".join(map(str.strip, line.split("=", 1))) for line in lines if line.strip())


def for_next_turn(labels: Mapping[str, str]) -> str:
    """Those that the next task of a session should have too, one to a line."""
    return "\n".join(f"{name}={value}" for name, value in labels.items() if name not in _OF_ONE_RUN)
