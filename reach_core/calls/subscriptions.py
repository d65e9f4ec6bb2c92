"""Waiting for fields of the store to change, without polling each of them."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from reach_core.calls.background import resolve
from reach_core.calls.clock import Clock
from reach_core.calls.connection import Connection
from reach_core.storage import EVERYTHING

Seen = Mapping[tuple[str, str], bytes]
"""The values that a waiter last read, by key and field. A field that is absent counts as `b"0"`."""


class Subscription:
    """Read the store, then await `changed`. A hint that comes in between is not lost."""

    def __init__(self, turn: asyncio.Lock, clock: Clock) -> None:
        self.turn = turn
        """Shared with the other subscribers to the same topics, for those who compete for what they find."""
        self.seen: Seen = {}
        self.future: asyncio.Future[None] | None = None
        self._has_news = False
        self._clock = clock

    def changed(self, seen: Seen, *, until: float = 0) -> asyncio.Future[None]:
        """Done when one of these fields may have another value, or at the time `until`."""
        self.seen = seen
        self.future = self._clock.timer(until) if until else asyncio.get_running_loop().create_future()
        if self._has_news:
            self.wake()
        return self.future

    @property
    def is_waiting(self) -> bool:
        return bool(self.future and not self.future.done())

    def wake(self) -> None:
        self._has_news = not self.is_waiting
        if self.future:
            resolve(self.future, None)


class Subscriptions:
    """A hint wakes its topic's subscribers. Since hints can be lost, one read now and then checks for all of them."""

    def __init__(self, connection: Connection) -> None:
        self.by_topic: defaultdict[str, set[Subscription]] = defaultdict(set)
        self._connection = connection
        self._is_listening = False

    @contextmanager
    def to(self, topics: Collection[str]) -> Iterator[Subscription]:
        if not self._is_listening:
            self._is_listening = True
            self._connection.listen(self._hear)
        rival = next(iter(self.by_topic.get(min(topics), ())), None)
        subscription = Subscription(rival.turn if rival else asyncio.Lock(), self._connection.clock)
        for topic in topics:
            self.by_topic[topic].add(subscription)
        try:
            yield subscription
        finally:
            for topic in topics:
                self.by_topic[topic].discard(subscription)
                if not self.by_topic[topic]:
                    del self.by_topic[topic]

    def fail_all(self, error: Exception) -> None:
        for subscription in self._waiting():
            if subscription.future:
                resolve(subscription.future, error)

    def _hear(self, topics: Sequence[str]) -> None:
        if not self.by_topic:
            return
        for topic in self.by_topic.keys() & topics:
            for subscription in self.by_topic[topic]:
                subscription.wake()
        if EVERYTHING in topics and not self._connection.is_stalled:
            self._connection.spawn(self._check_all())

    async def _check_all(self) -> None:
        waiting = self._waiting()
        places = list({place for subscription in waiting for place in subscription.seen})
        values = await self._connection.patiently(lambda: self._connection.store.pick(places))
        now = {place: value or b"0" for place, value in zip(places, values, strict=True)}
        for subscription in waiting:
            if any(now.get(place, value) != value for place, value in subscription.seen.items()):
                subscription.wake()

    def _waiting(self) -> set[Subscription]:
        return {each for subscriptions in self.by_topic.values() for each in subscriptions if each.is_waiting}
