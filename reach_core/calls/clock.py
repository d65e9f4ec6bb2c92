"""The engine's one clock. It follows the store's, so that machines need not agree on the time.

Every recorded time, and every timer that waits for one, is on this clock. A test that moves the store's clock
therefore moves them all.
"""

import asyncio
import time
from contextvars import Context
from datetime import timedelta
from math import isnan
from numbers import Real

from reach_core.errors import UsageError

LONGEST_WAIT = 50 * 365 * 86_400
_TRUSTED_FOR = 10
_SMALLEST_STEP = 0.0001
"""A smaller change in the machine's clock is not worth a round trip."""
_TOLERANCE = 0.005
"""Timers are set again once the clock has moved this far, in one step or in many."""


class Clock:
    def __init__(self) -> None:
        # An offset is how far a clock is ahead of `time.monotonic()`, which nobody can set.
        self._offset = self._offset_of_timers = self._offset_of_machine = _machine_offset()
        self._set_at = 0.0
        self._timers: dict[asyncio.Future[None], tuple[float, asyncio.TimerHandle]] = {}
        self._of_services: set[asyncio.Future[None]] = set()

    @property
    def is_set(self) -> bool:
        """Whether the store has been heard from. Until then this is the machine's clock."""
        return bool(self._set_at)

    @property
    def is_stale(self) -> bool:
        """Whether it may have drifted since the store's last reply, or the machine has slept or had its clock set."""
        step = _machine_offset() - self._offset_of_machine
        return time.time() - self._set_at > _TRUSTED_FOR or abs(step) > _SMALLEST_STEP

    def now(self) -> float:
        """Seconds since the epoch."""
        return time.monotonic() + self._offset

    def after(self, seconds: float) -> float:
        """The time so many seconds from now, for an agent's wait. It can be stored, however far off that is."""
        if not isinstance(seconds, Real) or isnan(seconds):
            hint = ": pass its total_seconds()" if isinstance(seconds, timedelta) else ""
            raise UsageError(f"a wait is a number of seconds, not {seconds!r}{hint}")
        return self.now() + float(max(-1, min(seconds, LONGEST_WAIT)))

    @property
    def next_timer(self) -> float | None:
        """When the next timer of a call rings."""
        return min(
            (when for future, (when, _) in self._timers.items() if future not in self._of_services), default=None
        )

    def follow(self, store_time: float, asked_at: float) -> None:
        """Take in the time from a reply to a request that was sent at the monotonic time `asked_at`.

        The store read its clock at some moment between the request and now, which gives a range for the true time.
        This clock takes any step that the machine's has taken, since the store may be on the same machine, and then
        moves only as far as it must to be in that range. So one that was right stays right, however long the reply
        waited, and what a process does after another gets a later id.
        """
        step = _machine_offset() - self._offset_of_machine
        self._offset_of_machine += step
        least, most = store_time - time.monotonic(), store_time - asked_at
        self._offset, self._set_at = min(max(self._offset + step, least), most), time.time()
        if abs(self._offset - self._offset_of_timers) > _TOLERANCE:
            self._offset_of_timers = self._offset
            for future, (when, handle) in list(self._timers.items()):
                handle.cancel()
                self._set(future, when)

    def timer(self, when: float, *, of_service: bool = False) -> asyncio.Future[None]:
        """A future that is done at that time. Cancel it if it is no longer needed."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        future.add_done_callback(self._forget, context=Context())
        self._set(future, when)
        if of_service:
            self._of_services.add(future)
        return future

    def _set(self, future: asyncio.Future[None], when: float) -> None:
        handle = future.get_loop().call_later(when - self.now(), self._ring, future, when, context=Context())
        self._timers[future] = when, handle

    def _ring(self, future: asyncio.Future[None], when: float) -> None:
        if future.done():
            return
        if self.now() < when:  # the clock has stepped back since the timer was set
            self._set(future, when)
        else:
            future.set_result(None)

    def _forget(self, future: asyncio.Future[None]) -> None:
        _, handle = self._timers.pop(future)
        handle.cancel()
        self._of_services.discard(future)


def _machine_offset() -> float:
    """Read twice, because a process that is paused between the two clocks gets too little."""
    return max(time.time() - time.monotonic(), time.time() - time.monotonic())
