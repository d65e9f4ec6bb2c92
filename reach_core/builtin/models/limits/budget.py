"""Keeps the model requests of a task within its caps, for all workers together.

Before it is sent, a request reserves the most that it could use. It gets its reservation only while what the task has
spent, plus all that is reserved, is under the cap. So all requests but the last one fit, and the cap is passed by at
most one reply. A reservation is given back only after its request has been charged.

Each worker's total is kept beside the task's spending, so that one read gives both. In each worker one asyncio task
updates that total under a guard, as in `limiter.py`. The total of a worker that is no longer alive is dropped.

A pool of tasks is kept within its caps in the same way.
"""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import fsum

from msgspec import Struct, json

from reach_core import Usage
from reach_core.extend import Account, Host, Spending, keys, resolve
from reach_core.storage import Change, Delete, Equals, Put

_RECHECK_EVERY = 1  # nothing announces a worker's death, and a hint can be lost

is_inside_reservation: ContextVar[bool] = ContextVar("reach_is_inside_reservation", default=False)
"""Set while room is held. A request that is made there must not wait for more, as it would wait for itself."""

_Totals = dict[str, tuple[int, float]]
"""The tokens and the cost that each worker has reserved."""


class _Reservation(Struct, eq=False):
    account: Account
    most: Usage
    decided: asyncio.Future[str | None]


class Budgets:
    """The reservations of one worker."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._by_topic: dict[str, _Budget] = {}
        self._is_listening = False

    @contextmanager
    def reserve(self, account: Account, most: Usage) -> Iterator[asyncio.Future[str | None]]:
        """The future gives `None` once `most` is reserved, or the reason for review if the account is at a cap."""
        budget = self._budget_of(account.id)
        reservation = _Reservation(account, most, asyncio.get_running_loop().create_future())
        budget.waiting.append(reservation)
        budget.due.set()
        was_inside = is_inside_reservation.get()
        is_inside_reservation.set(True)
        try:
            yield reservation.decided
        finally:
            is_inside_reservation.set(was_inside)
            reservation.decided.cancel()
            budget.held.discard(reservation)
            budget.due.set()

    def _budget_of(self, account: str) -> "_Budget":
        if not self._is_listening:
            self._host.listen(self._hear)
            self._is_listening = True
        if (topic := _topic(account)) not in self._by_topic:
            self._by_topic[topic] = _Budget(self._host, account)
            self._host.spawn(self._serve(topic))
        return self._by_topic[topic]

    def _hear(self, topics: Sequence[str]) -> None:
        for topic in topics:
            if (budget := self._by_topic.get(topic)) and budget.waiting:
                budget.due.set()

    async def _serve(self, topic: str) -> None:
        budget = self._by_topic[topic]
        try:
            while budget.due.is_set() or budget.waiting or budget.held:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_EVERY if budget.waiting else None):
                        await budget.due.wait()
                budget.due.clear()
                if not await self._host.patiently(budget.update):
                    budget.due.set()
        except Exception as error:  # the store has failed on a change, and nobody should wait for this task any more
            for reservation in budget.waiting:
                resolve(reservation.decided, error)
            raise
        finally:
            del self._by_topic[topic]


class _Budget:
    """One account's reservations in this worker."""

    def __init__(self, host: Host, account: str) -> None:
        self.waiting: deque[_Reservation] = deque()
        self.held: set[_Reservation] = set()
        self.due = asyncio.Event()
        self._host = host
        self._account = account

    async def update(self) -> bool:
        """Store this worker's total, and grant what fits. Returns `False` if another worker wrote first."""
        host, key = self._host, keys.call(self._account)
        while self.waiting and self.waiting[0].decided.done():
            self.waiting.popleft()
        # In this order, a request that has just ended is in what is held, or in what is spent, and never in neither.
        held = list(self.held)
        await host.flush()
        [record] = await host.store.read([key], [*Spending.FIELDS, keys.RESERVED])
        before = record.get(keys.RESERVED)
        totals = json.decode(before or b"{}", type=_Totals)
        tokens_before, _ = totals.pop(host.worker_id, (0, 0))
        if totals and self.waiting:
            live = {worker.id for worker in await host.workers()}
            totals = {id: total for id, total in totals.items() if id in live}

        chosen = self._choose(Spending.from_record(record), [*totals.values(), _total(held)])
        tokens, cost = _total(held + chosen)
        if tokens:
            totals[host.worker_id] = tokens, cost
        after = json.encode(totals, order="sorted") if totals else None
        if after != before:
            write = Put(key, {keys.RESERVED: after}) if after else Delete(key, [keys.RESERVED])
            topics = [_topic(self._account)] if tokens < tokens_before else []
            if not await host.apply(Change([Equals(key, keys.RESERVED, before)], [write], topics), patient=True):
                return False
        for reservation in chosen:
            if not reservation.decided.done():
                self.held.add(reservation)
                reservation.decided.set_result(None)
        return True

    def _choose(self, spent: Spending, reserved: list[tuple[int, float]]) -> list[_Reservation]:
        """Return those at the front of the line that fit, and turn away those whose cap is reached."""
        chosen, committed = [], spent
        for tokens, cost in reserved:
            committed = committed.plus(tokens, cost)
        for each in self.waiting:
            if each.decided.done():  # it has had its answer, or its call was cancelled or unloaded
                continue
            if reason := spent.overspent(each.account):
                each.decided.set_result(reason)
            elif committed.overspent(each.account):
                break
            else:
                chosen.append(each)
                committed = committed.plus(each.most.tokens, each.most.cost or 0)
        return chosen


def _total(reservations: list[_Reservation]) -> tuple[int, float]:
    return sum(each.most.tokens for each in reservations), fsum(each.most.cost or 0 for each in reservations)


def _topic(account: str) -> str:
    """The hint that some of the task's reservations have been given back."""
    return f"reserved:{account}"
