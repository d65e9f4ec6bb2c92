"""Finds the recorded entry for an effect that today's code asks for.

A replay can trust a `key=`, since the same code made it. Here the code and the model's answers are new, so the inputs
must be equal too. Otherwise an old result would stand for a new input, and hide the very change that is being tried.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

from reach_core.extend import Entry, exchanges


class Entries:
    """Those of one recorded call. Each is given out once."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._changed: defaultdict[str, set[str]] = defaultdict(set)
        """By target: the captured containers that steps change themselves, which are no input."""
        for entry in entries:
            self._changed[entry.target].update(entry.changed)
        self._lines: defaultdict[Hashable, deque[Entry]] = defaultdict(deque)
        for entry in entries:
            for line in (*self._identities(entry), _key_of(entry), entry.target):
                self._lines[line].append(entry)
        self._last_of = {entry.target: entry for entry in entries}
        self._taken: set[str] = set()

    def take(self, asked: Entry, *, trusts_key: bool) -> Entry | None:
        lines = [*self._identities(asked), _key_of(asked)] if trusts_key and asked.key else self._identities(asked)
        entry = next(filter(None, map(self._first_in, lines)), None)
        if entry:
            self._taken.add(entry.id)
        return entry

    def nearest(self, asked: Entry) -> Entry | None:
        """An entry of the same target, whatever its input. It stays available."""
        return self._first_in(asked.target) or self._last_of.get(asked.target)

    def _first_in(self, line: Hashable) -> Entry | None:
        entries = self._lines.get(line)
        while entries and entries[0].id in self._taken:
            entries.popleft()
        return entries[0] if entries else None

    def _identities(self, entry: Entry) -> list[Hashable]:
        """Among equal entries, a branch takes its own first."""
        inputs = frozenset(item for item in entry.inputs.items() if item[0] not in self._changed[entry.target])
        key = None if exchanges.PLACE in entry.state else entry.key  # a tool's key only names the run that made it
        identity = entry.kind, entry.target, key, inputs
        return [(*identity, entry.branch), identity]


def _key_of(entry: Entry) -> Hashable:
    return entry.kind, entry.target, entry.key
