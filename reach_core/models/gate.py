"""Decides when a request may go to a model, for all workers together.

The model's `Traffic` is one record. In each worker, one task reads it, applies what that worker has to report, admits
whom it can and writes it back under a guard, so workers contend with each other but calls never do. While a model has
no limits and nothing is wrong with it, a request passes without touching the store.
"""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from msgspec import Struct, json

from reach_core.config import LANES, Lane, ModelSettings
from reach_core.engine.presence import live_workers
from reach_core.engine.session import Session, resolve
from reach_core.protocol import keys
from reach_core.protocol.records import encode
from reach_core.storage import EVERYTHING, Change, Equals, Put

_FIELD = "traffic"
_OUTAGE_AFTER = 5
"""This many different model calls failing, with no success in between, are an outage."""
_LONGEST_PROBE_PAUSE = 30
_SPACING_MARGIN = 1.02  # leaves 1.2 s of each minute for the two delays below, and for the network's
_CATCH_UP = 0.05  # or each round trip to the store would be lost from the rate
_LATEST_START = 0.5


class Traffic(Struct, omit_defaults=True):
    failing: list[str] = []
    probes: int = 0
    probe_at: float = 0
    next_at: float = 0
    """No request before this, because of `requests_per_minute` or a 429."""
    active: dict[str, int] = {}
    line: list[str] = []
    """The workers with requests waiting. They take turns."""

    @property
    def is_out(self) -> bool:
        return len(self.failing) >= _OUTAGE_AFTER


class Ticket(Struct, eq=False):
    """Leave to send one request. Hand it back with `Gate.leave`, whatever happens."""

    call: str
    timeout: float
    admitted: asyncio.Future[float]
    is_active: bool = False
    is_probe: bool = False


class Report(Struct):
    """How a request went. `reached` is `None` if it was never sent or never finished."""

    ticket: Ticket
    reached: bool | None
    backoff: float = 0
    retry_after: float = 0
    throttled: bool = False
    in_outage: asyncio.Future[bool] | None = None


class Gate:
    def __init__(self, session: Session, name: str, settings: ModelSettings) -> None:
        self._session = session
        self._key = keys.model(name)
        self._most = settings.max_concurrent
        self._spacing = 60 / settings.requests_per_minute * _SPACING_MARGIN if settings.requests_per_minute else 0
        self._traffic: Traffic | None = None
        self._waiting: list[tuple[int, int, Ticket]] = []
        self._order = count()
        self._reports: list[Report] = []
        self._active = 0
        self._due = asyncio.Event()
        session.listen(self._hear)
        session.spawn(self._serve())

    def enter(self, call: str, lane: Lane, timeout: float) -> Ticket:
        """`ticket.admitted` gives the time at which the request was let through."""
        ticket = Ticket(call, timeout, asyncio.get_running_loop().create_future())
        if self._is_open() and not self._waiting:
            self._admit(ticket)
        else:
            heapq.heappush(self._waiting, (LANES.index(lane), next(self._order), ticket))
            self._due.set()
        return ticket

    def leave(self, report: Report) -> None:
        ticket = report.ticket
        ticket.admitted.cancel()
        self._active -= ticket.is_active
        if report.reached is False or not self._is_open() or (self._traffic and self._traffic.failing):
            self._reports.append(report)
            self._due.set()

    def is_stale(self, ticket: Ticket) -> bool:
        """Whether an admitted request has been held up for so long that it would bunch up with later ones."""
        return bool(self._spacing) and self._session.now() - ticket.admitted.result() > _LATEST_START

    def _is_open(self) -> bool:
        traffic = self._traffic
        if not traffic or self._most or self._spacing or self._reports:
            return False
        return not traffic.is_out and traffic.next_at < self._session.now()

    def _admit(self, ticket: Ticket) -> None:
        if not ticket.admitted.done():
            ticket.is_active = True
            self._active += 1
            ticket.admitted.set_result(self._session.now())

    def _hear(self, topics: Sequence[str]) -> None:
        if self._key in topics or EVERYTHING in topics:
            self._due.set()

    async def _serve(self) -> None:
        while True:
            self._due.clear()
            pause = await self._session.patiently(self._turn)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._due.wait()

    async def _turn(self) -> float | None:
        """Bring the record up to date, and return how long to wait if nothing else happens."""
        session = self._session
        [raw] = await session.store.pick([(self._key, _FIELD)])
        traffic = json.decode(raw or b"{}", type=Traffic)
        if self._waiting and ({*traffic.line, *traffic.active} - {session.owner}):
            live = {session.owner, *(worker.id for worker in await live_workers(session))}
            traffic.line = [id for id in traffic.line if id in live]
            traffic.active = {id: number for id, number in traffic.active.items() if id in live}
        reports = self._reports.copy()
        outages = [self._apply(traffic, report) for report in reports]
        chosen = self._choose(traffic)
        if (updated := encode(traffic)) != (raw or b"{}"):
            change = Change([Equals(self._key, _FIELD, raw)], [Put(self._key, {_FIELD: updated})], [self._key])
            if await session.send_now(change, patient=True) is not None:
                for waiter in chosen:
                    waiter[2].is_probe = False
                    heapq.heappush(self._waiting, waiter)
                return 0
        self._traffic = traffic
        del self._reports[: len(reports)]
        for report, outage in zip(reports, outages, strict=True):
            if report.in_outage:
                resolve(report.in_outage, outage)
        for _, _, ticket in chosen:
            self._admit(ticket)
        opens_in = max(traffic.next_at, traffic.probe_at) - session.now()
        return (min(opens_in, 1) if opens_in > 0 else 1) if self._waiting else None

    def _apply(self, traffic: Traffic, report: Report) -> bool:
        now, ticket = self._session.now(), report.ticket
        if report.reached:
            traffic.failing, traffic.probes, traffic.probe_at = [], 0, 0
        elif report.reached is None:
            traffic.probe_at = 0 if ticket.is_probe else traffic.probe_at
        else:
            was_out = traffic.is_out
            if report.throttled:
                traffic.next_at = max(traffic.next_at, now + (report.retry_after or report.backoff))
            if not was_out and ticket.call not in traffic.failing:
                traffic.failing.append(ticket.call)
            if traffic.is_out and (ticket.is_probe or not was_out):
                pause = min(max(report.backoff, 0.05) * 2**traffic.probes, _LONGEST_PROBE_PAUSE)
                traffic.probe_at = now + max(pause, report.retry_after)
                traffic.probes = min(traffic.probes + 1, 16)
        return traffic.is_out

    def _choose(self, traffic: Traffic) -> list[tuple[int, int, Ticket]]:
        """Take from the waiters those who may go now, and note that in the traffic."""
        me, now, waiting = self._session.owner, self._session.now(), self._waiting
        chosen: list[tuple[int, int, Ticket]] = []
        traffic.active.pop(me, None)
        room = self._most - sum(traffic.active.values()) - self._active if self._most else len(waiting)
        my_turn = traffic.line[:1] in ([], [me])
        while waiting:
            if waiting[0][2].admitted.done():  # its call was cancelled or unloaded
                heapq.heappop(waiting)
            elif my_turn and len(chosen) < room and now >= max(traffic.next_at, traffic.probe_at):
                chosen.append(heapq.heappop(waiting))
                if self._spacing:
                    traffic.next_at = max(traffic.next_at, now - _CATCH_UP) + self._spacing
                if traffic.is_out:
                    chosen[-1][2].is_probe = True
                    traffic.probe_at = now + chosen[-1][2].timeout
            else:
                break
        if self._most and (active := self._active + len(chosen)):
            traffic.active = dict(sorted({**traffic.active, me: active}.items()))
        if me in traffic.line and (chosen or not waiting):
            traffic.line.remove(me)
        if waiting and me not in traffic.line and (self._most or self._spacing):
            traffic.line.append(me)
        return chosen
