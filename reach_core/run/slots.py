"""Slots bound how many calls of an agent run at once, and waiting takes none.

A call holds a slot, and its `timeout` runs, while it has work under way or no wait open. Effects declare both, so two
counters decide, and nothing looks at what the agent's asyncio tasks are doing.

A call without a slot is *idle*. An idle call is *resting* if the agent chose the wait (for a child, a person, a
signal or a time), and *in line* if it waits for something in its worker, such as a rate limit.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from msgspec import Struct

from reach_core.calls.signals import Mailbox
from reach_core.config import Lane
from reach_core.protocol.codes import CHOSEN_WAITS, Code

_T = TypeVar("_T")


class Wait(Struct, gc=False):
    """What a call waits for, and what would end that wait if the call were not in memory."""

    code: Code | None
    """`None` while an effect only waits for its turn in the order."""
    label: str = ""
    until: float | None = None
    child: str | None = None
    join: str | None = None
    """Waits that share a join end nothing until all of them have ended."""
    mailbox: Mailbox | None = None

    @property
    def is_in_line(self) -> bool:
        """Whether it waits for something in this worker, such as a rate limit, and for no child, time or signal."""
        return self.code is not None and self.until is None and self.child is None and self.mailbox is None


class Slots:
    """One agent's `concurrency` in one worker: a limit for each lane, and the highest of those for all together.

    Calls that go on after a wait get a freed slot before the store's queues do.
    """

    def __init__(self, limits: dict[Lane, int], on_free: Callable[[], None]) -> None:
        self.free = max(limits.values())
        self.free_in = dict(limits)
        self.idle = dict.fromkeys(limits, 0)
        """The calls in memory that only wait."""
        self.in_line = dict.fromkeys(limits, 0)
        """The open waits for which `Wait.is_in_line`."""
        self._queued_for_slot: dict[Lane, deque[SlotHolder]] = {lane: deque() for lane in limits}
        self._on_free = on_free

    def take(self, lane: Lane) -> bool:
        if not self.free or not self.free_in[lane]:
            return False
        self.free -= 1
        self.free_in[lane] -= 1
        return True

    def queue(self, lane: Lane, holder: SlotHolder) -> None:
        self._queued_for_slot[lane].append(holder)

    def give_back(self, lane: Lane) -> None:
        self.free += 1
        self.free_in[lane] += 1
        for next_lane, holders in self._queued_for_slot.items():
            while holders and self.free_in[next_lane]:
                if holders.popleft().offer_slot():
                    self.take(next_lane)
                    return
        self._on_free()


class SlotHolder:
    """Takes and gives back the slot of one run, and measures its running and waiting time."""

    def __init__(self, slots: Slots, lane: Lane) -> None:
        self.waits: dict[asyncio.Future[Any], Wait] = {}
        self.idle_since: float | None = None
        self.running_since: float | None = None
        self.chosen_wait_time = 0.0
        self._slots = slots
        self._lane = lane
        self._working = 0
        self._closed = False
        self._running_time = 0.0
        self._wait_is_chosen = False
        self._slot_offered: asyncio.Event | None = None
        self._ask_for_slot()

    @property
    def running_time(self) -> float:
        if self.running_since is None:
            return self._running_time
        return self._running_time + monotonic() - self.running_since

    @property
    def is_resting(self) -> bool:
        """Whether it only waits, and for something that the agent chose to wait for."""
        return bool(self.idle_since) and any(wait.code in CHOSEN_WAITS for wait in self.waits.values())

    def has_waited(self, seconds: float) -> bool:
        """Whether the call has only waited for this long, and nothing that it waits for has just arrived."""
        if self.idle_since is None or monotonic() - self.idle_since < seconds:
            return False
        return not any(future.done() for future in self.waits)

    async def wait(self, future: asyncio.Future[_T], wait: Wait) -> _T:
        """Await the future. If it was the last open wait, also wait for a slot to go on with."""
        in_line = wait.is_in_line
        self.waits[future] = wait
        self._slots.in_line[self._lane] += in_line
        self._update()
        try:
            return await future
        finally:
            del self.waits[future]
            self._slots.in_line[self._lane] -= in_line
            self._update()
            if self._slot_offered and not self.waits:
                await self.get_slot()

    def begin_work(self) -> None:
        """Hold a slot until `end_work`, whatever waits are open. Follow this with `get_slot`."""
        self._working += 1
        self._update()

    def end_work(self) -> None:
        self._working -= 1
        self._update()

    async def get_slot(self) -> None:
        """Wait for the slot, if the call has had to queue for one."""
        while self._slot_offered and not self._closed:
            await self._slot_offered.wait()

    def offer_slot(self) -> bool:
        """A slot is free for this call, which queued for one. Say whether it still wants it."""
        if offered := self._slot_offered:
            self._slot_offered = None
            offered.set()
        if self._closed or self.idle_since:
            return False
        self.running_since = monotonic()
        return True

    def close(self) -> None:
        if self.idle_since:
            self._leave_idle(self.idle_since)
        self._closed = True
        self._give_back_slot()

    def _update(self) -> None:
        if self._closed:
            return
        is_idle = bool(self.waits) and not self._working
        if is_idle and not self.idle_since:
            self.idle_since = monotonic()
            self._wait_is_chosen = next(reversed(self.waits.values())).code in CHOSEN_WAITS
            self._slots.idle[self._lane] += 1
            self._give_back_slot()
        elif self.idle_since and not is_idle:
            self._leave_idle(self.idle_since)
            self._ask_for_slot()

    def _leave_idle(self, since: float) -> None:
        if self._wait_is_chosen:
            self.chosen_wait_time += monotonic() - since
        self.idle_since = None
        self._slots.idle[self._lane] -= 1

    def _ask_for_slot(self) -> None:
        if self._slot_offered:
            return  # it is in the queue already
        if self._slots.take(self._lane):
            self.running_since = monotonic()
        else:
            self._slot_offered = asyncio.Event()
            self._slots.queue(self._lane, self)

    def _give_back_slot(self) -> None:
        if self.running_since:
            self._running_time, self.running_since = self.running_time, None
            self._slots.give_back(self._lane)
