"""One process's conversation with the store: it sends changes in batches, and lends out reading and hints.

- One batch is in flight at a time, and is sent again under the same number until the store answers.
- Urgent changes are applied in the order they were handed in, and so are ordinary ones.
- Everything that is ready shares the round trip, which also claims the next work.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from reach_core.calls.background import Background, resolve
from reach_core.calls.clock import Clock
from reach_core.calls.hints import Hints
from reach_core.calls.reading import RETRY_EVERY, Reader, patiently
from reach_core.config import LANES
from reach_core.errors import StoreUnavailable
from reach_core.protocol.ids import Ids
from reach_core.storage import Batch, Change, Reply, Store, Want

_log = logging.getLogger("reach")

_BATCH_BYTES = 4_000_000
_PATIENCE = 3


Verdict = int | Exception | None
"""`None` if a change was applied, else the position of the guard that refused it, or the error."""


class Sendable(Protocol):
    """A change on its way. Unless it is `patient`, it fails when the store has been away for a few seconds."""

    change: Change
    size: int
    urgent: bool
    patient: bool

    def answered(self, verdict: Verdict) -> None: ...


class Claimer(Protocol):
    def wants(self, changes: Sequence[Change]) -> list[Want] | None:
        """What to claim after these changes. `None` if that alone is no reason to send a batch."""

    def receive(self, reply: Reply) -> None: ...


class Connection:
    def __init__(self, store: Store, lease: float) -> None:
        self.store = store
        self.lease = lease
        self.claimer: Claimer | None = None
        self.is_stalled = False
        """Whether the store has stopped answering."""
        self.outage_time = 0.0
        """The length of all the outages that have ended."""
        self._ids = Ids()
        self.clock = Clock()
        self.now = self.clock.now
        self.owner = self.new_id()
        """The name under which this process holds its claims and its lease."""
        self._number = 0
        self._urgent: deque[Sendable] = deque()
        self._ordinary: deque[Sendable] = deque()
        self._sending: list[Sendable] = []
        self._due = asyncio.Event()

        self._background = background = Background()
        self.spawn, self.keep_running = background.spawn, background.keep_running
        self._reader = reader = Reader(store, background)
        self.read, self.members, self.pick_with_others = reader.read, reader.members, reader.pick_with_others
        self.patiently = patiently
        self._hints = Hints(store, background)
        self.listen = self._hints.listen

    async def open(self) -> None:
        await self.store.open()
        self.spawn(self._keep_sending())

    async def close(self, error: Exception) -> None:
        """Changes that are not patient fail with the error. Patient ones belong to work that ends with the close."""
        self._give_up(error)
        self._reader.fail_all(error)
        await self._background.close()
        await self.store.close()

    async def set_clock(self) -> None:
        """Make sure `now` is the store's, at the price of one round trip the first time and after a silence."""
        if self.clock.is_stale:
            await self.send_now(Change([], [], []))

    def new_id(self) -> str:
        return self._ids.new(self.now())

    def rename(self) -> None:
        """Become another owner. Only between batches."""
        self.owner, self._number = self.new_id(), 0

    def send(self, outgoing: Sendable) -> None:
        (self._urgent if outgoing.urgent else self._ordinary).append(outgoing)
        self._due.set()

    def send_now(self, change: Change, *, patient: bool = False, urgent: bool = True) -> asyncio.Future[int | None]:
        """Send a change that moves no call. The future gives `None`, or the position of the guard that refused it."""
        plain = _Plain(change, patient=patient, urgent=urgent)
        self.send(plain)
        return plain.future

    @property
    def unsent_rank(self) -> int:
        """The position in `LANES` of the highest lane that may have changes waiting behind the current batch."""
        if self._urgent:
            return LANES.index("high")
        return LANES.index("normal") if self._ordinary else len(LANES)

    def after_next_send(self, action: Callable[[], None]) -> None:
        """Act on a reply once any waiting changes are on their way, so that the store works while Python does."""
        if self._urgent or self._ordinary:
            asyncio.get_running_loop().call_soon(action)
        else:
            action()

    def wake(self) -> None:
        """Have a batch sent even if no change is waiting, since there may be something to claim."""
        self._due.set()

    async def flush(self) -> None:
        """Wait until every change handed in so far has been answered."""
        barriers = [_Plain(Change([], [], []), patient=True, urgent=urgent) for urgent in (True, False)]
        for barrier in barriers:
            self.send(barrier)
        await asyncio.gather(*(barrier.future for barrier in barriers))

    async def _keep_sending(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            sending = self._sending = self._take()
            changes = [outgoing.change for outgoing in sending]
            claimer = self.claimer
            wants = claimer.wants(changes) if claimer else None
            if wants is None and not changes:
                continue
            self._number += 1
            batch = Batch(self.owner, self._number, self.lease, changes, wants or ())
            try:
                reply = await self._exchange(batch, sending)
            except Exception as error:
                _log.exception("the store failed on a batch")
                for outgoing in sending:
                    outgoing.answered(error)
                if claimer:  # the batch may have claimed calls that the worker will never hear of
                    claimer.receive(Reply(self.now(), {}, [], [], [], None, forgot=True))
                await asyncio.sleep(RETRY_EVERY)
            else:
                self.after_next_send(partial(self._deliver, reply, sending))
                if claimer:
                    claimer.receive(reply)
            self._sending = []
            if self._urgent or self._ordinary:
                self._due.set()

    def _take(self) -> list[Sendable]:
        taken: list[Sendable] = []
        size, most = 0, self.store.batch_changes
        # An eighth of each batch is kept for ordinary changes, so that urgent ones cannot starve them.
        for outbox, room in ((self._urgent, most - most // 8), (self._ordinary, most)):
            while outbox and len(taken) < room and size < _BATCH_BYTES:
                taken.append(outbox.popleft())
                size += taken[-1].size
        return taken

    async def _exchange(self, batch: Batch, sending: list[Sendable]) -> Reply:
        started, failures = time.monotonic(), 0
        while True:
            try:
                reply = await self.store.exchange(batch)
            except StoreUnavailable as error:
                self.is_stalled = True
                if (failures := failures + 1) == 2 and self.claimer:
                    _log.warning("%s; holding finished work until the store is back", error)
                if time.monotonic() - started > _PATIENCE:
                    self._give_up(error)
                    batch.changes = [outgoing.change for outgoing in sending]
                await asyncio.sleep(RETRY_EVERY if failures > 1 else 0)
            else:
                self.is_stalled = False
                if failures:
                    self.outage_time += time.monotonic() - started
                if not self.clock.is_set:
                    self._ids = Ids()  # ids only go up, and those so far were on the machine's clock
                self.clock.follow(reply.now, started)
                if failures > 1 and self.claimer:
                    _log.warning("the store is back after %.0f s", time.monotonic() - started)
                return reply

    def _give_up(self, error: Exception) -> None:
        """Fail every change that is not patient."""
        sending = self._sending
        for position, outgoing in enumerate(sending):
            if not outgoing.patient:
                outgoing.answered(error)
                sending[position] = _Plain(Change([], [], []), patient=True)  # the reply refers to positions
        for outbox in (self._urgent, self._ordinary):
            for _ in range(len(outbox)):
                if (outgoing := outbox.popleft()).patient:
                    outbox.append(outgoing)
                else:
                    outgoing.answered(error)

    def _deliver(self, reply: Reply, sent: list[Sendable]) -> None:
        topics = list(reply.filled)
        for position, outgoing in enumerate(sent):
            if (refusal := reply.refused.get(position)) is None:
                topics += outgoing.change.topics
            outgoing.answered(refusal)
        if topics:
            self._hints.tell(topics)


class _Plain:
    size = 0

    def __init__(self, change: Change, *, patient: bool, urgent: bool = False) -> None:
        self.change = change
        self.urgent = urgent
        self.patient = patient
        self.future: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()

    def answered(self, verdict: Verdict) -> None:
        resolve(self.future, verdict)
