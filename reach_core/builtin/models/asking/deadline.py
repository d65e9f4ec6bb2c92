"""How long one request may take. `model_timeout` bounds a whole reply, or else the silence in a stream."""

import asyncio
from time import monotonic
from typing import Any

from reach_core.extend import Effect


class Deadline:
    """Also counts the request's time for its call, whose `timeout` must not cut off a long, healthy stream either."""

    def __init__(self, effect: Effect[Any], most_tokens: int) -> None:
        self._effect = effect
        self._seconds = effect.options.model_timeout
        self._most_tokens = most_tokens
        self._events = 0
        self._started = self._counted_until = monotonic()
        self._timeout: asyncio.Timeout | None = None

    def running(self) -> asyncio.Timeout:
        self._timeout = asyncio.timeout(self._seconds)
        return self._timeout

    def put_off(self) -> None:
        """The stream shows a sign of life. One with more events than the reply may have tokens would never end."""
        self._events += 1
        if self._events <= self._most_tokens and self._timeout and not self._timeout.expired():
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._seconds)
            if monotonic() - self._started > self._seconds:
                self._count_time(excused=True)

    def end(self, *, excused: bool) -> float:
        """Return how long the request took. If `excused`, that does not count against the call's `timeout`."""
        self._count_time(excused=excused)
        return self._counted_until - self._started

    def why_expired(self) -> str:
        if self._events > self._most_tokens:
            return f"the stream did not end after {self._most_tokens:,} events, though max_output_tokens allows no more"
        what = "the stream stalled for" if self._events else "no answer within"
        return f"{what} model_timeout = {self._seconds:g}"

    def _count_time(self, *, excused: bool) -> None:
        since, self._counted_until = self._counted_until, monotonic()
        self._effect.count_model_time(self._counted_until - since, excused=excused)
