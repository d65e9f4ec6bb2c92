"""The order in which a call's effects started, were delivered and were cancelled.

`past` is what has happened in this run, and `ahead` is the recorded part that the replay has yet to reach. A run is
replaying while anything is ahead. New events are stored along with the next entry, so they cost no commit.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from math import inf
from typing import TypeVar

from reach_core.calls.commit import Commit
from reach_core.protocol.journal import MORE_ORDER, ORDER, Event, OrderRecord, read_events, read_order
from reach_core.protocol.records import encode

_T = TypeVar("_T")


class Order:
    def __init__(self, edition: int) -> None:
        self.past: list[Event] = []
        self.ahead: deque[Event] = deque()
        self.to_start: set[str] = set()
        """The entries whose start is recorded, and has not been matched yet."""
        self.to_deliver: set[str] = set()
        self.to_cancel: set[str] = set()
        self.record = OrderRecord(edition=edition)
        """All that is stored with the order, apart from its events."""
        self.once_cancelled: dict[str, int | None] = {}
        """The entries that the advice has a cancel for, each with its timer."""
        self._ranks: dict[str, int] = {}  # the place in the advice of each entry's delivery
        self._stored = 0  # how many events of `past` the store has
        self._additions: list[str] = []  # the stored fields that add to `ORDER`
        self._must_rewrite = False
        self._edition = edition

    def load(self, journal: dict[str, bytes], entries: Collection[str]) -> None:
        """Read the order of these entries. A step that was cut off may have events, but no entry."""
        self.record = read_order(journal.get(ORDER, b"{}"))
        self._additions = sorted(field for field in journal if field.startswith(MORE_ORDER))
        events, self.record.events = self.record.events, []
        for field in self._additions:
            events += read_events(journal[field])
        self._set_ahead(_only(events, lambda _, id: id in entries))
        self._read_advice()

    def add(self, event: Event) -> None:
        """Note something that the record does not have."""
        self.past.append(event)
        if self.ahead:
            self._must_rewrite = True

    def advance(self) -> Event:
        """The replay has reached the next recorded event."""
        event = self.ahead.popleft()
        self.past.append(event)
        self._stored += 1
        return event

    def remove(self, entries: Collection[str], kinds: Collection[str] = ("start", "deliver", "cancel")) -> None:
        """Take these kinds of event of these entries out of the order, and out of the advice."""

        def stays(event: Event, id: str) -> bool:
            return id not in entries or event.what not in kinds

        if entries:
            self.past = _only(self.past, stays)
            self.ahead = deque(_only(self.ahead, stays))
            self.record.advice = _only(self.record.advice, stays)
            for what, ids in (("start", self.to_start), ("deliver", self.to_deliver), ("cancel", self.to_cancel)):
                if what in kinds:
                    ids.difference_update(entries)
            self._must_rewrite = True

    def leave(self) -> None:
        """Stop following the record. What is left of it becomes advice on which result to deliver first."""
        self.record.advice = [*self.ahead, *self.record.advice]
        self._set_ahead([])
        self._read_advice()
        self._must_rewrite = True

    def first_group(self, ready: dict[str, _T]) -> list[_T]:
        """Of the results that are ready, those to deliver next: all, unless the advice has some before others."""
        if not self._ranks:
            return list(ready.values())
        ranks = {id: self._ranks.get(id, inf) for id in ready}
        first = min(ranks.values())
        return [ready[id] for id, rank in ranks.items() if rank == first]

    def changed(self) -> None:
        """Something in `record` has been changed."""
        self._must_rewrite = True

    def write(self, commit: Commit, key: str, new_id: Callable[[], str], *, is_last: bool) -> None:
        """Add to the commit whatever the store does not have yet. `is_last`: the commit ends a failed attempt."""
        if not self.ahead:  # the replay is over, so an earlier action or failure no longer excuses a difference
            if self.record.edition < self._edition:
                self.record.edition, self._must_rewrite = self._edition, True
            if self.record.retrying and not is_last:
                self.record.retrying, self._must_rewrite = [], True
        if self._must_rewrite:
            self.record.events = [*self.past, *self.ahead]
            commit.put(key, ORDER, encode(self.record))
            commit.delete(key, self._additions)
            self.record.events, self._additions, self._must_rewrite = [], [], False
        elif self._stored < len(self.past):
            self._additions.append(MORE_ORDER + new_id())
            commit.put(key, self._additions[-1], encode(self.past[self._stored :]))
        self._stored = len(self.past)

    def _read_advice(self) -> None:
        for position, event in reversed(list(enumerate(self.record.advice))):
            if event.what == "deliver":
                self._ranks |= dict.fromkeys(event.entries, position)
            elif event.what == "cancel":
                self.once_cancelled[event.entries[0]] = event.timer

    def _set_ahead(self, events: list[Event]) -> None:
        self.to_start, self.to_deliver, self.to_cancel = (
            {id for event in events if event.what == what for id in event.entries}
            for what in ("start", "deliver", "cancel")
        )
        self.ahead = deque(events)


def _only(events: Iterable[Event], stays: Callable[[Event, str], bool]) -> list[Event]:
    kept = []
    for event in events:
        if entries := tuple(id for id in event.entries if stays(event, id)):
            kept.append(Event(event.what, entries, event.timer))
    return kept
