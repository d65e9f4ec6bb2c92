"""What a new task is told beside its payload: when it may start, in which session, and with which labels."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple, TypedDict

from reach_core.config import Lane, Limits
from reach_core.errors import LimitExceeded, UsageError

_LABEL_NAME = re.compile(r"[\w./-]{1,64}")
_LONGEST_TEXT = 256
_LAST_YEAR = 2100  # ids hold the time, and end soon after


class TaskOptions(TypedDict, total=False):
    """What `submit`, `run` and `spawn` take, for type checkers."""

    priority: Lane | None
    key: str | None
    session: str | None
    at: datetime | None
    labels: Mapping[str, str] | None


class Placement(NamedTuple):
    session: str | None
    not_before: float
    labels: dict[str, str]


def check_placement(
    session: str | None, at: datetime | None, labels: Mapping[str, str] | None, limits: Limits
) -> Placement:
    if at is not None and (not isinstance(at, datetime) or at.utcoffset() is None):
        raise UsageError(f"at= is a datetime with a time zone, such as datetime.now(UTC) + timedelta(...), not {at!r}")
    if at and at.year > _LAST_YEAR:
        raise UsageError(f"at= can be in the year {_LAST_YEAR} at the latest, not in {at.year}")
    if len(labels := check_labels(labels)) > limits.labels:
        raise LimitExceeded(f"the task has {len(labels)} labels, which is more than limits.labels = {limits.labels}")
    return Placement(check_session(session), max(0, at.timestamp()) if at else 0, labels)


def check_key(key: str | None) -> str | None:
    if key is None:
        return None
    if not isinstance(key, str):
        raise UsageError(f"a key is text, not {type(key).__name__}: pass key=str(...)")
    return _plain_text(key, "a key")


def check_session(session: str | None) -> str | None:
    if session == "":
        raise UsageError("a session's name cannot be empty: leave session= out for a task that has none")
    return None if session is None else _check_text(session, "a session's name")


def check_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(labels, Mapping | None):
        raise UsageError(f'labels are a mapping, such as {{"tenant": "acme"}}, not {type(labels).__name__}')
    checked = {}
    for name, value in (labels or {}).items():
        if not isinstance(name, str) or not _LABEL_NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot name a label: use up to 64 letters, digits, '_', '.', '/' or '-'")
        checked[name] = _check_text(value, f"the label {name}")
    return checked


def _check_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise UsageError(f"{what} is text, not {type(text).__name__}: pass str(...)")
    if len(text) > _LONGEST_TEXT:
        raise LimitExceeded(f"{what} has {len(text):,} characters, and can have {_LONGEST_TEXT}")
    return _plain_text(text, what)


def _plain_text(text: str, what: str) -> str:
    try:
        return text.encode().decode()  # also turns a subclass, such as an enum's member, into plain text
    except UnicodeEncodeError:
        raise UsageError(f"{what} is not valid Unicode") from None
