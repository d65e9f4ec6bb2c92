"""The order in which a call's effects started, were delivered and were cancelled.

`past` is what has happened in this run, and `ahead` is the recorded part that the replay has yet to reach. A run is
replaying while anything is ahead. New events are stored along with the next entry, so they cost no commit.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from math import inf
from typing import TypeVar

from reach_core.calls.commit import Commit
from reach_core.protocol.journal import (
    ORDER,
    ORDER_PART,
    Entry,
    Event,
    OrderPart,
    OrderRecord,
    read_order,
    read_order_part,
)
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
        """The entries that were cancelled in an order that the replay has stopped following, each with its timer."""
        self._ranks: dict[str, int] = {}  # the place in the advice of each entry's delivery
        self._stored = 0  # how many events of `past` the store has
        self._last_part = 0  # the number of the latest part in the store
        self._must_rewrite = False  # set by any change other than adding events at the end
        self._edition = edition

    def load(self, journal: dict[str, bytes], entries: list[Entry], wanted: Collection[str]) -> None:
        """Read the order of the `wanted` entries. A step that was cut off may have events, but no entry."""
        self.record = read_order(journal.get(ORDER, b"{}"))
        parts = [read_order_part(journal[field]) for field in journal if field.startswith(ORDER_PART)]
        parts += [entry.order_part for entry in entries if entry.order_part]
        events, self.record.events, self._last_part = self.record.events, [], self.record.last_part
        for part in sorted(parts, key=lambda part: part.number):
            if part.number > self._last_part:
                events += part.events
                self._last_part = part.number
        self._set_ahead(_only(events, lambda _, id: id in wanted))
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

    def last_starts(self, ignored: Collection[str]) -> dict[str, str]:
        """For each entry that has been delivered or cancelled, the last one that had started by then."""
        last_starts: dict[str, str] = {}
        last = ""
        for event in self.past:
            if event.what != "start":
                last_starts |= dict.fromkeys(event.entries, last)
            elif event.entries[0] not in ignored:
                last = event.entries[0]
        return last_starts

    def changed(self) -> None:
        """Something in `record` has been changed."""
        self._must_rewrite = True

    def write(self, commit: Commit, key: str, carrier: Entry | None, *, is_last: bool) -> None:
        """Add what the store does not have yet to the commit, or to the `carrier`, an entry that it is about to hold.

        `is_last` says that the commit ends a failed attempt.
        """
        if not self.ahead:  # the replay is over, so an earlier action or failure no longer excuses a difference
            if self.record.edition < self._edition:
                self.record.edition, self._must_rewrite = self._edition, True
            if (self.record.retrying or self.record.failed_after) and not is_last:
                self.record.retrying, self.record.failed_after, self._must_rewrite = [], {}, True
        if self._must_rewrite:
            self.record.events, self.record.last_part = [*self.past, *self.ahead], self._last_part
            commit.put(key, ORDER, encode(self.record))
            self.record.events, self._must_rewrite = [], False
        elif self._stored < len(self.past):
            self._last_part += 1
            part = OrderPart(self._last_part, tuple(self.past[self._stored :]))
            if carrier and not carrier.order_part:
                carrier.order_part = part
            else:
                commit.put(key, f"{ORDER_PART}{part.number}", encode(part))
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
