"""The idempotency key of a step, which is the same each time that step is tried, and differs from every other's.

A key is made of the call's key, the step's identity, and a number that tells equal steps apart. A step that raised or
was abandoned leaves its key for the next step that is the same, whether a retry asks for it or the agent's own loop.
"""

import threading
from collections import defaultdict
from itertools import count
from typing import NamedTuple

from reach_core.protocol.codec import digest
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import Call

_KEY = "idempotency_key"
_lock = threading.Lock()  # steps ask from their threads


class _FailedTry(NamedTuple):
    target: str
    key: str | None
    inputs: dict[str, str]


class StepKeys:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._taken: set[str] = set()
        self._next_number: dict[str, int] = {}
        self._left: dict[str, _FailedTry] = {}  # by the key that each has left
        self._changed: defaultdict[str, set[str]] = defaultdict(set)

    def note(self, entry: Entry) -> None:
        """Learn of a step that has ended or been abandoned, in this run or an earlier one."""
        if entry.changed and entry.has_ended:
            self._changed[entry.target].update(entry.changed)
        if key := entry.state.get(_KEY):
            with _lock:
                self._taken.add(key)
                if entry.value is None:
                    self._left[key] = _FailedTry(entry.target, entry.key, entry.inputs)
                else:
                    self._left.pop(key, None)

    def key_of(self, entry: Entry) -> str:
        if self._call.format == 1:  # its steps may already have sent the call's own key
            return self._call.idempotency_key
        prefix = f"{self._call.idempotency_key}."
        with _lock:
            key: str = entry.state.get(_KEY, "")
            if not key.startswith(prefix):
                key = entry.state[_KEY] = self._left_for(entry, prefix) or self._new_key(entry, prefix)
            self._left.pop(key, None)
            self._taken.add(key)
            return key

    def _left_for(self, entry: Entry, prefix: str) -> str | None:
        identity = self._identity(entry)
        same = (
            key for key, tried in self._left.items() if key.startswith(prefix) and self._identity(tried) == identity
        )
        return next(same, None)

    def _new_key(self, entry: Entry, prefix: str) -> str:
        stem = prefix + digest(self._identity(entry))[:16]
        number = next(n for n in count(self._next_number.get(stem, 1)) if f"{stem}.{n}" not in self._taken)
        self._next_number[stem] = number + 1
        return f"{stem}.{number}"

    def _identity(self, step: Entry | _FailedTry) -> object:
        """Without what steps of this name change themselves, since a try that failed may have changed it too."""
        changed = self._changed.get(step.target, ())
        return step.target, step.key or {name: part for name, part in step.inputs.items() if name not in changed}
