"""Decides what each round trip asks the store for. Only queues that may hold work are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from reach_core.config import LANES
from reach_core.protocol import keys
from reach_core.storage import EVERYTHING, Change, Claim, Enqueue, Reply, Want

if TYPE_CHECKING:
    from reach_core.engine.worker import Worker

_POLL_EVERY = 1
"""Delayed work becomes ready only in a batch, so one is sent this often even with nothing to say."""


class Claiming:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._session = worker.runtime.session
        self.served = {queue: service for service in worker.services.values() for queue in service.queues}
        self.ready = {*self.served, keys.CHORES}
        """The queues that may hold work."""
        self.poll_at = 0.0
        self._asked: set[str] = set()

    def hear(self, topics: Sequence[str]) -> None:
        everything = EVERYTHING in topics
        self.ready.update(self.served if everything else self.served.keys() & topics)
        if everything or keys.CHORES in topics:
            self.ready.add(keys.CHORES)
        self.nudge()

    def nudge(self) -> None:
        """There may be more room now."""
        if self.ready:
            self._session.poke()

    def wants(self, changes: Sequence[Change]) -> list[Want] | None:
        worker, ready, served = self._worker, self.ready, self.served
        if worker.is_draining:
            return None
        kinds = [served[queue].queues[queue] for queue in ready if queue in served]
        backlog = min([self._session.unsent_rank, *(LANES.index(lane) for lane, new in kinds if not new)])
        queued = {step.queue for change in changes for step in change.operations if type(step) is Enqueue}
        ready.update(queue for queue in queued if queue in served or queue == keys.CHORES)

        wants = [Want([keys.CHORES], worker.chores.room)] if keys.CHORES in ready and worker.chores.room > 0 else []
        if not worker.is_quarantined:
            for service in {served[queue] for queue in ready if queue in served}:
                wants += service.wants(ready, backlog)
        # Taken out before the request, so that a hint that arrives meanwhile is not lost to the reply.
        self._asked = {queue for want in wants for queue in want.queues}
        ready -= self._asked
        return wants if wants or self._session.now() >= self.poll_at else None

    def receive(self, reply: Reply) -> None:
        self.ready |= self._asked.difference(reply.drained)
        self.poll_at = min(reply.now + _POLL_EVERY, reply.next_due or float("inf"))
        if reply.claims or reply.next_due:
            self._worker.wake()
        if reply.forgot:
            self._worker.start_over(reply.claims)
        elif reply.claims:
            self._reserve(reply.claims, 1)
            self._session.behind_next_batch(partial(self._hand_over, reply.claims))
        self.nudge()

    def _reserve(self, claims: list[Claim], amount: int) -> None:
        for claim in claims:
            if service := self.served.get(claim.queue):
                service.reserved += amount

    def _hand_over(self, claims: list[Claim]) -> None:
        self._reserve(claims, -1)
        for claim in claims:
            try:
                self._worker.accept(claim, self.served.get(claim.queue))
            except Exception:  # it stays held, out of the way of the calls behind it
                self._worker.log.exception("cannot read a stored call", key=claim.key)
