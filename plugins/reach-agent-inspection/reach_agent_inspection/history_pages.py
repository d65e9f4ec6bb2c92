"""The history's entries while an inspection has them in memory, and the pages in which they are stored."""

import sys

from msgspec import Struct, msgpack, structs

from reach_agent_inspection.wording import Wording

PAGE = 500
_UNRANKED = sys.maxsize


class Entry(Struct, array_like=True, gc=False):
    """A ticket, as the task `task_id` saw it. Task ids grow with time, and earlier tickets have lower ranks."""

    id: str
    task_id: str
    wording: Wording
    rank: int = _UNRANKED


class Pages:
    """An entry never moves, so an inspection writes only the pages that hold its own tickets."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._positions: dict[str, int] = {}
        self._changed: set[int] = set()

    @property
    def count(self) -> int:
        return len(range(0, len(self._entries), PAGE))

    def add(self, page: bytes) -> None:
        """Take in the next stored page."""
        for entry in msgpack.decode(page, type=list[Entry]):
            self._append(entry)

    def merge(self, entry: Entry) -> bool:
        """Add or update a ticket, which keeps its earliest rank. Return `False` if a later task's wording stays."""
        if entry.id not in self._positions:
            self._append(structs.replace(entry, rank=len(self._entries)))
        position = self._positions[entry.id]
        known = self._entries[position]
        is_latest = entry.task_id >= known.task_id
        self._entries[position] = structs.replace(entry if is_latest else known, rank=min(entry.rank, known.rank))
        self._changed.add(position // PAGE)
        return is_latest

    def encode_changed(self) -> dict[int, bytes]:
        """The pages to write, by number."""
        return {number: msgpack.encode(self._entries[number * PAGE : (number + 1) * PAGE]) for number in self._changed}

    def up_to(self, own: list[Entry]) -> dict[str, Wording]:
        """The wordings by id, from the earliest ticket to the last of `own`, whose wordings replace the stored ones."""
        last = max((self._entries[self._positions[entry.id]].rank for entry in own), default=-_UNRANKED)
        earlier = sorted((entry for entry in self._entries if entry.rank <= last), key=lambda entry: entry.rank)
        return {entry.id: entry.wording for entry in [*earlier, *own]}

    def _append(self, entry: Entry) -> None:
        self._positions[entry.id] = len(self._entries)
        self._entries.append(entry)
