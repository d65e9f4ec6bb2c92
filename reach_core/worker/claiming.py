"""Decides what each round trip asks the store for. Only queues that may hold work are read."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Protocol

from reach_core.calls.connection import Connection
from reach_core.config import LANES
from reach_core.logs import get_logger
from reach_core.protocol import keys
from reach_core.storage import EVERYTHING, Change, Claim, Enqueue, Reply, Want
from reach_core.worker.served import ServedAgent

_POLL_EVERY = 1
"""Delayed work becomes ready only in a batch, so one is sent this often even with nothing to say."""


class Taker(Protocol):
    """The worker, as its claiming sees it."""

    @property
    def room_for_jobs(self) -> int: ...
    @property
    def takes_calls(self) -> bool: ...
    @property
    def takes_new_tasks(self) -> bool: ...
    def accept(self, claim: Claim, served: ServedAgent | None) -> None: ...
    def start_over(self, claims: list[Claim]) -> None: ...
    def wake(self) -> None: ...


class Claiming:
    def __init__(self, connection: Connection, agents: Iterable[ServedAgent], taker: Taker) -> None:
        self._connection = connection
        self._taker = taker
        self._served = {queue: served for served in agents for queue in served.queues}
        self.ready = {*self._served, keys.JOBS}
        """The queues that may hold work."""
        self.poll_at = 0.0
        self._asked: set[str] = set()

    def add_agents(self, agents: Iterable[ServedAgent]) -> None:
        added = {queue: served for served in agents for queue in served.queues}
        self._served |= added
        self.hear(list(added))

    def hear(self, topics: Sequence[str]) -> None:
        everything = EVERYTHING in topics
        self.ready.update(self._served if everything else self._served.keys() & topics)
        if everything or keys.JOBS in topics:
            self.ready.add(keys.JOBS)
        self.wake()

    def may_reload(self, message_id: str) -> bool:
        """Whether this worker would claim that unloaded call, if it were queued for an agent that it serves."""
        return True

    def wake(self) -> None:
        """There may be more room now, so have a batch sent if there is anything to claim."""
        if self.ready:
            self._connection.wake()

    def wants(self, changes: Sequence[Change]) -> list[Want] | None:
        taker, ready, served = self._taker, self.ready, self._served
        # Children that were left in their queues by the last batch, or have not even been sent, are a backlog.
        left = [served[queue].queues[queue] for queue in ready if queue in served]
        backlog_rank = min([self._connection.unsent_rank, *(LANES.index(lane) for lane, is_new in left if not is_new)])
        self._note_queued(changes)
        if changes:
            taker.wake()  # a call that was resting may have gone on

        wants = []
        if keys.JOBS in ready and taker.room_for_jobs > 0:
            wants.append(Want([keys.JOBS], taker.room_for_jobs))
        if taker.takes_calls:
            for agent in {served[queue] for queue in ready if queue in served}:
                wants += agent.wants(ready, backlog_rank, new_tasks=taker.takes_new_tasks)
        # Taken out before the request, so that a hint that arrives meanwhile is not lost to the reply.
        self._asked = {queue for want in wants for queue in want.queues}
        ready -= self._asked
        return wants if wants or self._connection.now() >= self.poll_at else None

    def receive(self, reply: Reply) -> None:
        self.ready |= self._asked.difference(reply.drained)
        self.poll_at = min(reply.now + _POLL_EVERY, reply.next_due or float("inf"))
        if reply.claims or reply.next_due:
            self._taker.wake()
        if reply.forgot:
            self._taker.start_over(reply.claims)
        elif reply.claims:
            self._reserve(reply.claims, 1)
            self._connection.after_next_send(partial(self._hand_over, reply.claims))
        self.wake()

    def _note_queued(self, changes: Sequence[Change]) -> None:
        queued = {step.queue for change in changes for step in change.operations if type(step) is Enqueue}
        self.ready.update(queue for queue in queued if queue in self._served or queue == keys.JOBS)

    def _reserve(self, claims: list[Claim], amount: int) -> None:
        for claim in claims:
            if served := self._served.get(claim.queue):
                served.reserved += amount

    def _hand_over(self, claims: list[Claim]) -> None:
        self._reserve(claims, -1)
        for claim in claims:
            try:
                self._taker.accept(claim, self._served.get(claim.queue))
            except Exception:  # it stays held, out of the way of the calls behind it
                get_logger().exception("cannot read a stored call", key=claim.key)
