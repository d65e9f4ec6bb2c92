"""Decides when a request may go to a model, for all workers together.

The model's `Traffic` is one record. In each worker one task reads it, applies what that worker has to report, grants
the permits that it can, and writes it back under a guard. So workers contend with each other, but calls never do.
While a model has no limits and nothing is wrong with it, a request passes without touching the store.

When several calls fail in a row, either the provider is down or those requests are bad. So all requests are held, and
one waiting call at a time gets a permit to *probe*: to send a request that is known to be good, in place of its own.
"""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec import Struct, json

from reach_core import LANES, Lane, ModelError, ModelSettings, ModelThrottled, ModelUnavailable
from reach_core.extend import Host, keys, resolve
from reach_core.storage import EVERYTHING, Change, Equals, Put

_FIELD = "traffic"
_OUTAGE_AFTER = 5
"""This many different model calls failing, with no success in between, may be an outage."""
_LONGEST_PROBE_PAUSE = 30
LONGEST_OUTAGE = 6 * 3600
"""After this long, a failed probe sends its call to review."""
_LONGEST_RETRY_AFTER = 3600
_OWN_PROBE_EVERY = 4
"""One probe in so many is the call's own request, in case the server fails only on the usual probe."""
_CATCH_UP = 0.05
"""A permit granted up to this late does not delay the next, so round trips to the store do not lower the rate."""
_LATEST_START = 0.5
"""Under `requests_per_minute`, a permit that has not been used within this time has to be asked for again."""
_SPACING_MARGIN = 1.02
"""Leaves 1.2 s of each minute for those two delays, and for the network's."""


class Traffic(Struct, omit_defaults=True):
    failing: list[str] = []
    """The model calls that have failed since the last success."""
    probes: int = 0
    """How many have failed in this outage."""
    probe_at: float = 0
    """When the next probe may go."""
    down_since: float = 0
    """When a probe first failed in this outage."""
    down_at: float = 0
    """When a probe last failed, in this outage or an earlier one."""
    next_at: float = 0
    """No request before this, because of `requests_per_minute` or a 429."""
    active: dict[str, int] = {}
    """How many requests each worker has in flight. Kept only under `max_concurrent`."""
    line: list[str] = []
    """The workers with requests waiting. They take turns."""

    @property
    def is_out(self) -> bool:
        return len(self.failing) >= _OUTAGE_AFTER


class Permit(Struct, eq=False):
    """Permission to send one request. Hand it back with `Limiter.leave`, whatever happens."""

    call: str
    timeout: float
    granted: asyncio.Future[float]
    is_active: bool = False
    is_probe: bool = False
    probes_with_own: bool = False
    """Whether the call's own request is to be the probe."""
    is_returned: bool = False


class Report(Struct):
    """How a request went. `reached` is `False` if the provider may be at fault, and `None` if nothing is learnt."""

    permit: Permit
    reached: bool | None
    error: ModelError | None = None
    backoff: float = 0
    in_outage: asyncio.Future[bool] | None = None
    """If given, it is told whether the model counts as out once this report is stored."""


class _Waiter(NamedTuple):
    """Sorts by lane, and then by arrival."""

    lane: int
    arrival: int
    permit: Permit


def retry_after_of(error: ModelError | None) -> float:
    """For how long the provider has asked to be left alone."""
    return min(error.retry_after or 0, _LONGEST_RETRY_AFTER) if isinstance(error, ModelUnavailable) else 0


class Limiter:
    def __init__(self, host: Host, name: str, tables: Sequence[ModelSettings]) -> None:
        """The lowest limits of the `tables` hold for the requests of all of them together."""
        per_minute = min(filter(None, (table.requests_per_minute for table in tables)), default=None)
        self._host = host
        self._key = keys.model(name)
        self._most = min(filter(None, (table.max_concurrent for table in tables)), default=None)
        self._spacing = 60 / per_minute * _SPACING_MARGIN if per_minute else 0
        self._traffic: Traffic | None = None
        self._waiting: list[_Waiter] = []
        self._arrivals = count()
        self._reports: list[Report] = []
        self._active = 0
        self._due = asyncio.Event()
        host.listen(self._hear)
        host.spawn(self._serve())

    def enter(self, call: str, lane: Lane, timeout: float) -> Permit:
        """`permit.granted` gives the time at which the request was let through."""
        permit = Permit(call, timeout, asyncio.get_running_loop().create_future())
        if self._is_open() and not self._waiting:
            self._grant(permit)
        else:
            heapq.heappush(self._waiting, _Waiter(LANES.index(lane), next(self._arrivals), permit))
            self._due.set()
        return permit

    def leave(self, report: Report) -> None:
        permit = report.permit
        if permit.is_returned:
            return
        permit.is_returned = True
        permit.granted.cancel()
        if permit.is_active:
            self._active -= 1
        if report.reached is False or not self._is_open() or (self._traffic and self._traffic.failing):
            self._reports.append(report)
            self._due.set()

    def is_stale(self, permit: Permit) -> bool:
        """Whether a request with a permit has been held up for so long that it would bunch up with later ones."""
        return bool(self._spacing) and self._host.now() - permit.granted.result() > _LATEST_START

    def was_down_after(self, time: float) -> bool:
        """Whether a probe has failed since then."""
        return self._traffic is not None and self._traffic.down_at >= time

    @property
    def has_limits(self) -> bool:
        return bool(self._most or self._spacing)

    @property
    def is_down_for_good(self) -> bool:
        """Whether probes have been failing for longer than `LONGEST_OUTAGE`."""
        traffic = self._traffic
        return traffic is not None and traffic.is_out and 0 < traffic.down_since < traffic.down_at - LONGEST_OUTAGE

    def _is_open(self) -> bool:
        traffic = self._traffic
        if not traffic or self.has_limits or self._reports:
            return False
        return not traffic.is_out and traffic.next_at < self._host.now()

    def _grant(self, permit: Permit) -> None:
        if not permit.granted.done():
            permit.is_active = True
            self._active += 1
            permit.granted.set_result(self._host.now())

    def _hear(self, topics: Sequence[str]) -> None:
        if self._key in topics or EVERYTHING in topics:
            self._due.set()

    async def _serve(self) -> None:
        while True:
            self._due.clear()
            pause = await self._host.patiently(self._update)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._due.wait()

    async def _update(self) -> float | None:
        """Bring the record up to date, and return how long to wait if nothing else happens."""
        host = self._host
        [raw] = await host.store.pick([(self._key, _FIELD)])
        traffic = json.decode(raw or b"{}", type=Traffic)
        if self._waiting and ({*traffic.line, *traffic.active} - {host.worker_id}):
            live = {host.worker_id, *(worker.id for worker in await host.workers())}
            traffic.line = [id for id in traffic.line if id in live]
            traffic.active = {id: number for id, number in traffic.active.items() if id in live}
        reports = self._reports.copy()
        outages = [self._apply(traffic, report) for report in reports]
        chosen = self._choose(traffic)
        if (updated := json.encode(traffic)) != (raw or b"{}"):
            change = Change([Equals(self._key, _FIELD, raw)], [Put(self._key, {_FIELD: updated})], [self._key])
            if not await host.apply(change, patient=True):
                for waiter in chosen:
                    waiter.permit.is_probe = False
                    heapq.heappush(self._waiting, waiter)
                return 0
        self._traffic = traffic
        del self._reports[: len(reports)]
        for report, outage in zip(reports, outages, strict=True):
            if report.in_outage:
                resolve(report.in_outage, outage)
        for waiter in chosen:
            self._grant(waiter.permit)
        opens_in = max(traffic.next_at, traffic.probe_at) - host.now()
        return (min(opens_in, 1) if opens_in > 0 else 1) if self._waiting else None

    def _apply(self, traffic: Traffic, report: Report) -> bool:
        """Note in the traffic how a request went, and say whether the model now counts as out."""
        now, permit = self._host.now(), report.permit
        if report.reached:
            traffic.failing, traffic.probes, traffic.probe_at, traffic.down_since = [], 0, 0, 0
        elif report.reached is None:
            traffic.probe_at = 0 if permit.is_probe else traffic.probe_at
        else:
            was_out, retry_after = traffic.is_out, retry_after_of(report.error)
            if isinstance(report.error, ModelThrottled):
                traffic.next_at = max(traffic.next_at, now + (retry_after or report.backoff))
            if not was_out and permit.call not in traffic.failing:
                traffic.failing.append(permit.call)
            if traffic.is_out and not was_out:
                traffic.probe_at = now + retry_after
            elif traffic.is_out and permit.is_probe:
                pause = min(max(report.backoff, 0.05) * 2 ** min(traffic.probes, 16), _LONGEST_PROBE_PAUSE)
                traffic.probe_at = now + max(pause, retry_after)
                traffic.probes += 1
                # After a long time without calls, nobody knows whether this is still the same outage.
                if not traffic.down_since or now - traffic.down_at > LONGEST_OUTAGE:
                    traffic.down_since = now
                traffic.down_at = now
        return traffic.is_out

    def _choose(self, traffic: Traffic) -> list[_Waiter]:
        """Take from the waiters those who may go now, and note that in the traffic."""
        me, now, waiting = self._host.worker_id, self._host.now(), self._waiting
        chosen: list[_Waiter] = []
        traffic.active.pop(me, None)
        room = self._most - sum(traffic.active.values()) - self._active if self._most else len(waiting)
        my_turn = traffic.line[:1] in ([], [me])
        while waiting:
            if waiting[0].permit.granted.done():  # its call was cancelled or unloaded
                heapq.heappop(waiting)
            elif my_turn and len(chosen) < room and now >= max(traffic.next_at, traffic.probe_at):
                waiter = heapq.heappop(waiting)
                chosen.append(waiter)
                if self._spacing:
                    traffic.next_at = max(traffic.next_at, now - _CATCH_UP) + self._spacing
                if traffic.is_out:
                    waiter.permit.is_probe = True
                    waiter.permit.probes_with_own = (traffic.probes + 1) % _OWN_PROBE_EVERY == 0
                    traffic.probe_at = now + waiter.permit.timeout
            else:
                break
        if self._most and (active := self._active + len(chosen)):
            traffic.active = dict(sorted({**traffic.active, me: active}.items()))
        if me in traffic.line and (chosen or not waiting):
            traffic.line.remove(me)
        if waiting and me not in traffic.line and self.has_limits:
            traffic.line.append(me)
        return chosen
