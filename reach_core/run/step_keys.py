"""The idempotency key of a step, which is the same each time that step is tried, and differs from every other's.

The key is made of the call's key, the step's identity, and a number that tells equal steps apart. A step that raises
gives its number back, so the next try has the same key, whether the agent's own loop makes it or a retry does.
"""

import threading
from itertools import count

from reach_core.protocol.codec import digest
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import Call

_KEY = "idempotency_key"
_lock = threading.Lock()  # steps ask from their threads


class StepKeys:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._taken: set[str] = set()
        self._lowest_free: dict[str, int] = {}

    def note(self, entry: Entry) -> None:
        """A recorded step keeps its key from other steps, unless it raised."""
        if _KEY in entry.state and not entry.error:
            self._taken.add(entry.state[_KEY])

    def key_of(self, entry: Entry) -> str:
        call = self._call
        if call.format == 1:  # its steps may already have sent the call's own key
            return call.idempotency_key
        with _lock:
            if not entry.state.get(_KEY, "").startswith(f"{call.idempotency_key}."):
                # Containers that the step might change are left out, since a try that failed may have changed them.
                inputs = {name: part for name, part in entry.inputs.items() if name not in entry.changed}
                stem = f"{call.idempotency_key}.{digest([entry.target, entry.key or inputs])[:16]}"
                number = next(n for n in count(self._lowest_free.get(stem, 1)) if f"{stem}.{n}" not in self._taken)
                self._lowest_free[stem] = number + 1
                entry.state[_KEY] = f"{stem}.{number}"
            key: str = entry.state[_KEY]
            self._taken.add(key)
            return key

    def give_back(self, entry: Entry) -> None:
        if key := entry.state.get(_KEY):
            stem, _, number = key.rpartition(".")
            with _lock:
                self._taken.discard(key)
                self._lowest_free[stem] = min(int(number), self._lowest_free.get(stem, 1))
