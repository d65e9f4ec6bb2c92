"""Ids that sort by time: 13 hex digits of microseconds, then 11 that tell senders apart."""

import re
import secrets

_SHAPE = re.compile(r"[0-9a-f]{24}")


class Ids:
    """One sender's source of ids. Each is greater than the one before."""

    def __init__(self) -> None:
        self._sender = secrets.token_hex(6)[:11]
        self._last = 0

    def new(self, now: float) -> str:
        microseconds = int(now * 1e6)
        self._last = microseconds if microseconds > self._last else self._last + 1
        return f"{self._last:013x}{self._sender}"


def is_id(text: str) -> bool:
    return bool(_SHAPE.fullmatch(text))


def time_of(id: str) -> float:
    return int(id[:13], 16) / 1e6


def first_id_at(time: float) -> str:
    """A bound that sorts after the ids made before `time`, and before the rest."""
    return f"{int(min(max(0, time * 1e6), 16**13 - 1)):013x}"
